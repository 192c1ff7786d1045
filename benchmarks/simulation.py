"""Checks the statistics on simulated agents whose true pass rates are known.

Prints Markdown tables, and exits 1 if false alarms are too common, an interval covers too rarely,
the gate misses too many regressions, or `--settle` misses its targets. Each comparison draws a new
suite, so the truth is the mean of the population the cases come from.
"""

import argparse
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product, repeat
from math import sqrt

from dsh_evals.stats import (
    Interval,
    Outcomes,
    check_regression,
    leads,
    pass_rates,
    settle,
    suspect_level,
)

SIZES = (10, 30, 100)
# Trials per case, before and after.
REPEATS = ((1, 1), (3, 3), (5, 5), (10, 10), (1, 5))
BREAK_CHANCE = 0.2
MOST_FALSE_ALARMS = 0.05
LEAST_COVERAGE = 0.93
# How often the gate must trip on the change, by population, cases and repeats.
LEAST_POWER = {("steady", 30, (3, 3)): 0.75, ("mixed", 30, (3, 3)): 0.45}

SETTLE_CASES = 30
SETTLE_REPEATS = (1, 3, 5)
# Its runs are cheap, so it takes so many for each of `--rounds`.
SETTLE_ROUNDS_EACH = 5
# One case's chance to pass, before and after. With None the agents are equal.
COLLAPSE = (1.0, 0.0)
FALLS = {"None": None, "100% to 0%": COLLAPSE, "90% to 30%": (0.9, 0.3)}
LEAST_NAMED = 0.95
MOST_TRIALS = 100


@dataclass(frozen=True)
class Population:
    """Where the pass probabilities of a suite's cases come from."""

    name: str
    mean: float
    draw: Callable[[random.Random], float]


POPULATIONS = (
    Population("coin", 0.5, lambda _: 0.5),
    Population("mixed", 2 / 3, lambda generator: generator.betavariate(2, 1)),
    Population("steady", 0.8, lambda generator: generator.betavariate(0.4, 0.1)),
)


@dataclass(frozen=True)
class Figures:
    """Shares of the simulated comparisons."""

    different: float
    worse: float
    tripped: float
    rate_covered: float
    difference_covered: float


def simulate(
    population: Population,
    cases: int,
    repeats: tuple[int, int],
    rounds: int,
    break_chance: float = 0.0,
) -> Figures:
    """Compare an agent with a copy in which each case, with `break_chance`, can no longer pass."""
    generator = random.Random(f"{population.name} {cases} {repeats} {break_chance}")

    def run(chances: Sequence[float], trials: int) -> Outcomes:
        return {
            str(case): [generator.random() < chance for _ in range(trials)]
            for case, chance in enumerate(chances)
        }

    different = worse = tripped = rate_covered = difference_covered = 0
    for _ in range(rounds):
        chances = [population.draw(generator) for _ in range(cases)]
        changed = [0.0 if generator.random() < break_chance else chance for chance in chances]
        before, after = run(chances, repeats[0]), run(changed, repeats[1])
        gate = check_regression(before, after)
        different += gate.paired.verdict != "undecided"
        worse += gate.paired.verdict == "worse"
        tripped += not gate.holds
        rate = population.mean * (1 - break_chance)
        rate_covered += covers(pass_rates(after, repeats=1).interval, rate)
        difference_covered += covers(gate.paired.interval, rate - population.mean)
    counts = (different, worse, tripped, rate_covered, difference_covered)
    return Figures(*(count / rounds for count in counts))


@dataclass(frozen=True)
class Settled:
    """Of the simulated runs of `e2e:compare --settle`."""

    named: float
    """The share that named the case that fell."""
    named_wrongly: float
    """The share that named any other."""
    trials: float
    """Their mean, the planned ones included."""


def simulate_settling(
    population: Population, fall: tuple[float, float] | None, repeats: int, rounds: int
) -> Settled:
    generator = random.Random(f"settle {population.name} {fall} {repeats}")

    def passes(chance: float) -> bool:
        return generator.random() < chance

    named = named_wrongly = trials = 0
    for _ in range(rounds):
        chances = {str(case): (population.draw(generator),) * 2 for case in range(SETTLE_CASES)}
        if fall:
            chances["fell"] = fall
            del chances["0"]
        before, after = (
            {case: [passes(both[side]) for _ in range(repeats)] for case, both in chances.items()}
            for side in (0, 1)
        )
        suspects = leads(before, after)
        trials += 2 * len(chances) * repeats
        broken = set()
        for case, lead in suspects.items():
            fresh = ((passes(old), passes(new)) for old, new in repeat(chances[case]))
            found = settle(fresh, suspect_level(len(suspects)), planned_lead=lead)
            trials += 2 * found.pairs
            broken |= {case} if found.finding == "broken" else set()
        named += "fell" in broken
        named_wrongly += bool(broken - {"fell"})
    return Settled(named / rounds, named_wrongly / rounds, trials / rounds)


def missed_by_settling(fall: tuple[float, float] | None, repeats: int, found: Settled) -> list[str]:
    """With no allowance for the simulation's own error."""
    missed = {
        f"named a sound case {found.named_wrongly:.1%}": found.named_wrongly > MOST_FALSE_ALARMS
    }
    if (fall, repeats) == (COLLAPSE, 1):
        missed[f"named the broken case {found.named:.1%}"] = found.named < LEAST_NAMED
        missed[f"took {found.trials:.1f} trials"] = found.trials > MOST_TRIALS
    return [text for text, is_missed in missed.items() if is_missed]


def report_settling(rounds: int) -> list[str]:
    """Prints its table, and gives the targets that were missed."""
    rows, problems = [], []
    for (name, fall), repeats in product(FALLS.items(), SETTLE_REPEATS):
        found = [simulate_settling(each, fall, repeats, rounds) for each in POPULATIONS]
        named, wrongly = cells(found, "named", "named_wrongly")
        trials = " / ".join(f"{each.trials:.1f}" for each in found)
        rows.append([name, str(repeats), named if fall else "-", wrongly, trials])
        problems += [
            f"--settle, {population.name}, fall {name}, repeats {repeats}: {problem}"
            for population, each in zip(POPULATIONS, found, strict=True)
            for problem in missed_by_settling(fall, repeats, each)
        ]
    header = ["One case's fall", "Repeats", "Named it", "Named another", "Mean trials"]
    print_table(f"`--settle` on {SETTLE_CASES} cases, in {rounds} runs:", header, rows)
    return problems


def covers(interval: Interval | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


def broken_bounds(equal: Figures, changed: Figures, rounds: int) -> list[str]:
    """What is out of bounds by more than three standard errors of the simulation itself."""
    slack = 3 * sqrt(0.05 * 0.95 / rounds)
    alarms = {"called different": equal.different, "gate tripped": equal.tripped}
    coverage = {
        "pass rate covered": equal.rate_covered,
        "zero difference covered": equal.difference_covered,
        "real difference covered": changed.difference_covered,
    }
    return [
        *(f"{name} {x:.1%}" for name, x in alarms.items() if x > MOST_FALSE_ALARMS + slack),
        *(f"{name} {x:.1%}" for name, x in coverage.items() if x < LEAST_COVERAGE - slack),
    ]


def missed_power(
    population: Population, cases: int, repeats: tuple[int, int], changed: Figures
) -> list[str]:
    """With no allowance for the simulation's own error: a target is met or it is not."""
    least = LEAST_POWER.get((population.name, cases, repeats), 0)
    missed = f"the change tripped the gate {changed.tripped:.1%}, under {least:.0%}"
    return [missed] if changed.tripped < least else []


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="comparisons per figure")
    parser.add_argument("--cases", type=int, nargs="+", default=SIZES, help="sizes of suite")
    arguments = parser.parse_args()
    rounds: int = arguments.rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")

    equal_rows, changed_rows, problems = [], [], []
    for cases, repeats in product(arguments.cases, REPEATS):
        label = [str(cases), " then ".join(map(str, dict.fromkeys(repeats)))]
        equal = [simulate(each, cases, repeats, rounds) for each in POPULATIONS]
        changed = [simulate(each, cases, repeats, rounds, BREAK_CHANCE) for each in POPULATIONS]
        equal_rows.append(
            label + cells(equal, "different", "tripped", "rate_covered", "difference_covered")
        )
        changed_rows.append(label + cells(changed, "worse", "tripped", "difference_covered"))
        for population, same, other in zip(POPULATIONS, equal, changed, strict=True):
            where = f"{population.name}, {cases} cases, repeats {label[1]}"
            found = broken_bounds(same, other, rounds)
            found += missed_power(population, cases, repeats, other)
            problems += [f"{where}: {problem}" for problem in found]

    names = " / ".join(population.name for population in POPULATIONS)
    print(f"Percent of {rounds} comparisons, as {names}.\n")
    setup = ["Cases", "Repeats"]
    print_table(
        "Two equal agents:",
        [*setup, "Called different", "Gate tripped", "Pass rate covered", "Difference covered"],
        equal_rows,
    )
    print_table(
        f"A change that breaks each case with a chance of {BREAK_CHANCE:.0%}:",
        [*setup, "Called worse", "Gate tripped", "Difference covered"],
        changed_rows,
    )
    problems += report_settling(SETTLE_ROUNDS_EACH * rounds)
    for problem in problems:
        print(f"Out of bounds: {problem}", file=sys.stderr)
    return 1 if problems else 0


def cells(figures: Sequence[Figures | Settled], *fields: str) -> list[str]:
    return [" / ".join(f"{100 * getattr(x, field):.1f}" for x in figures) for field in fields]


if __name__ == "__main__":
    sys.exit(main())
