"""Shows the trials as they run: live on a terminal, and as plain lines elsewhere."""

import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

from ..grading.trial_evidence import status_so_far
from ..running.schedule import PlannedTrial, Schedule
from ..store import Manifest, TrialKey, TrialRecord
from ..text import amount, duration, is_printing, plural, printable, say

_PROVISIONAL = "A provisional status may change, since some assertions run later."
_MOST_ROWS = 12
_SHORTEST_WAIT_SHOWN = 1
_SECONDS_BETWEEN_WAIT_LINES = 30


class Progress:
    """Shows the progress of this command's trials. It is a context manager.

    Its counts of statuses leave out the extra trials of `--settle`.
    """

    def __init__(self, schedule: Schedule, manifest: Manifest) -> None:
        self._schedule, self._planned = schedule, schedule.total
        # A rehearsal's bad agents are meant to fail, and its tokens are not real.
        self._shows_results = not manifest.rehearsal
        self._began, self._done = time.monotonic(), 0
        self._statuses: Counter[str] = Counter()
        self._provisional: Counter[str] = Counter()
        self._has_explained = False
        self._cost: float | None = None
        self._cost_is_partial = False
        self._running: dict[int, tuple[TrialKey, float]] = {}
        self._lock = threading.Lock()
        self._printing = threading.Lock()
        self._live: Any = None
        self._waiting = ""
        self._next_wait_line = 0.0

    def __enter__(self) -> "Progress":
        if is_printing() and sys.stdout.isatty() and self._schedule.slots:
            from rich.live import Live
            from rich.spinner import Spinner
            from rich.text import Text

            spinner = Spinner("dots")

            def drawn() -> Spinner:
                spinner.update(text=Text("\n".join(self.lines())))
                return spinner

            # It is drawn by the clock, and not for each trial, however many slots there are.
            self._live = Live(get_renderable=drawn, transient=True)
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):  # The terminal may have closed.
                self._live.stop()

    def started(self, slot: int, key: TrialKey) -> None:
        with self._lock:
            self._running[slot] = key, time.monotonic()

    def lost(self, slot: int) -> None:
        with self._lock:
            self._running.pop(slot, None)

    def waiting(self, seconds: float | None) -> None:
        """Show that a rate limit holds the run back. Without a terminal, say so now and then."""
        shown = seconds and seconds >= _SHORTEST_WAIT_SHOWN
        self._waiting = "Waiting for the endpoint's rate limit" if shown else ""
        if shown and not self._live and time.monotonic() >= self._next_wait_line:
            self._next_wait_line = time.monotonic() + _SECONDS_BETWEEN_WAIT_LINES
            with self._printing:
                say(f"{self._waiting}.")

    def finished(self, slot: int, trial: PlannedTrial, record: TrialRecord) -> None:
        attempt, key = record.attempt, record.key
        status, provisional = status_so_far(trial.case.case, attempt)
        ending = f"done in {attempt.seconds or 0:.1f} s"
        if attempt.error:
            ending = f"error ({attempt.error.code})"
        is_not_run = bool(attempt.replay and attempt.replay.refused)
        ending = "not run, as it differs from its recording" if is_not_run else ending
        ending += ", retried after a crash" if attempt.retried else ""
        if self._shows_results and not (attempt.error and status == "error"):
            ending += f", {'provisional ' if provisional else ''}{status}"
        # The terminal's drawing holds a lock that printing needs, and then asks for `_lock`.
        with self._printing:
            with self._lock:
                self._running.pop(slot, None)
                self._done += 1
                if not (key.is_extra or is_not_run):
                    self._statuses[status] += 1
                    self._provisional[status] += provisional
                if record.spent_cost is not None:
                    self._cost = (self._cost or 0) + record.spent_cost
                self._cost_is_partial |= record.cost is None and bool(attempt.answer)
                line = f"[{self._done}/{self._schedule.total}] {key.title}: {ending}"
                so_far = self._so_far()
            if not self._live:
                if provisional and self._shows_results and not self._has_explained:
                    self._has_explained = True
                    say(_PROVISIONAL)
                say(f"{line} | {so_far}" if so_far else line)
            elif attempt.error or (status == "fail" and self._shows_results):
                say(line)

    def lines(self) -> list[str]:
        """Return the lines of the live display: the totals, and the longest-running trials."""
        with self._lock:
            now, more = time.monotonic(), len(self._running) - _MOST_ROWS
            count = f"{self._done} of {self._schedule.total} trials done"
            head = f"{count} in {duration(now - self._began)}"
            return [
                " | ".join(filter(None, [head, self._so_far(), self._waiting])),
                *(
                    f"    {printable(key.title)} ({duration(now - since)})"
                    for key, since in islice(self._running.values(), _MOST_ROWS)
                ),
                *([f"    and {more:,} more"] if more > 0 else []),
                *([_PROVISIONAL] if self._shows_results and self._provisional.total() else []),
            ]

    def _so_far(self) -> str:
        parts = []
        if self._shows_results and self._statuses:
            counts, provisional = self._statuses, self._provisional
            words = {
                "pass": f"{counts['pass']:,} passed",
                "fail": f"{counts['fail']:,} failed",
                "error": plural(counts["error"], "error"),
            }
            parts += [
                f"{text} ({provisional[status]:,} provisional)" if provisional[status] else text
                for status, text in words.items()
            ]
        if self._shows_results and self._cost is not None:
            least = "at least " if self._cost_is_partial else ""
            parts.append(f"cost {least}{amount(self._cost, 4)}")
        if (left := self._seconds_left()) is not None:
            parts.append(f"about {duration(left)} left")
        return ", ".join(parts)

    def _seconds_left(self) -> float | None:
        """Estimate the seconds until the run's trials end, or return None if there is no estimate.

        There is none until a trial has ended for each slot, since the quick trials end first.
        """
        done, left = self._done, self._planned - self._done
        if left <= 0 or self._schedule.stopped_because or done < min(self._schedule.slots, left):
            return None
        return (time.monotonic() - self._began) * left / done
