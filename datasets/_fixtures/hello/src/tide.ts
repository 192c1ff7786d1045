const HOURS_BETWEEN_HIGH_TIDES = 12.42;

export function nextHighTide(last: Date): Date {
  return new Date(last.getTime() + HOURS_BETWEEN_HIGH_TIDES * 3_600_000);
}
