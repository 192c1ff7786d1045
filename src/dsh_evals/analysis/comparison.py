"""Compares the trials of two candidates, case by case.

A verdict is given only if nothing but the agents could have produced it: not chance, not the trials
with no verdict, and not a change in the cases or in their grading.
"""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from dsh_assertions.trace import MASK, Record

from ..config.selection import in_shard, passes_filters
from ..store import CandidateInfo, Manifest, TrialResult
from ..text import plural, points
from .parts import SPLIT_SETTINGS, what_differs
from .samples import Overlap
from .spending import MEASURES, CostChange, Spending
from .stats import Interval, Paired, compare
from .stats.rates import ALPHA
from .stats.sequential import Finding
from .tally import grouped, outcomes

# An interval that reaches further than this leaves room for a difference that matters.
_NO_DIFFERENCE = 0.1
_ROLES = ("judge", "simulator")


@dataclass(frozen=True)
class Side:
    """Holds one side of a comparison: a candidate of a run, with its results."""

    name: str
    manifest: Manifest
    candidate: CandidateInfo
    results: list[TrialResult]
    shared: Overlap | None = None
    """Set by `without`."""

    @cached_property
    def graded(self) -> dict[str, list[bool]]:
        """Whether each graded trial passed, by case. Errors are left out."""
        return outcomes(self.results)

    @cached_property
    def planned(self) -> dict[str, list[bool | None]]:
        """Return whether each planned trial passed, by case. None means that it has no verdict."""
        known = {r.key: r.status == "pass" for r in self.results if r.status != "error"}
        keys = (key for key in self.manifest.planned() if key.candidate == self.candidate.label)
        keys = (key for key in keys if not self.shared or self.shared.is_tested(key))
        return grouped((key.case_id, known.get(key)) for key in keys)

    def overlap(self, after: "Side") -> Overlap:
        """Return the trials that this candidate shares with `after`, by a replay or a regrade."""
        repeats = self.manifest.request.repeat, after.manifest.request.repeat
        return Overlap.of(self.results, after.results, repeats)

    def reviewed_like(self, after: "Side") -> "Side":
        """Return a copy of this candidate's results, with the statuses that `after`'s replays have.

        That applies where a trial and its unchanged replay differ only by a person's review. Such a
        review is no difference between the agents.
        """

        def grade(result: TrialResult) -> tuple[str, list[str]]:
            return result.without_review.status, result.without_review.causes

        same = {
            old.key: old.model_copy(update={"status": new.status, "problems": new.problems})
            for old, new in self.overlap(after).replayed.pairs
            if old.status != new.status and grade(old) == grade(new)
        }
        return replace(self, results=[same.get(result.key, result) for result in self.results])

    def without(self, shared: Overlap) -> "Side":
        """Return a copy of this candidate's results without the trials that both runs share.

        A statistical test must leave those out.
        """
        results = [result for result in self.results if shared.is_tested(result.key)]
        return replace(self, results=results, shared=shared)

    def spending_against(self, after: "Side") -> Spending:
        """Return an object that compares this candidate's tokens, cost and time with `after`'s."""
        return Spending(self.results, after.results, self.overlap(after))

    def assuming(self, passed: bool) -> dict[str, list[bool]]:
        """Return whether each trial passed, by case, with `passed` for a missing verdict."""
        return {
            case: [passed if trial is None else trial for trial in trials]
            for case, trials in self.planned.items()
        }

    def without_verdict(self, cases: Collection[str]) -> int:
        """Count the trials of these cases that are errors or never ran."""
        return sum(trials.count(None) for case, trials in self.planned.items() if case in cases)

    def selected_by(self, other: "Side") -> list[str]:
        """Return the ids of this run's cases that pass the other run's filters and shard."""
        request = other.manifest.request
        return [
            case.id
            for case in self.manifest.cases
            if passes_filters(case, request) and in_shard(case.id, request.shard)
        ]

    def picked_cases_of(self, other: "Side") -> bool:
        """Return whether `--failed` chose the other run's cases from this candidate's trials."""
        picked_for = set(other.manifest.request.failed_traces)
        return any(result.trace_id in picked_for for result in self.results)

    def same_traces(self, other: "Side") -> set[str]:
        """Return the ids of the cases whose traces are the same in both runs, as in a regrade."""
        own, others = (
            grouped((r.case_id, r.trace_id) for r in side.results if r.trace_id)
            for side in (self, other)
        )
        return {case for case, traces in own.items() if set(traces) == set(others.get(case, ()))}


def sides(manifest: Manifest, results: Sequence[TrialResult], suffix: str = "") -> list[Side]:
    """Split a run's results by candidate, each named by its label followed by `suffix`."""
    return [
        Side(c.label + suffix, manifest, c, [r for r in results if r.candidate == c.label])
        for c in manifest.candidates
    ]


class SuspectResult(Record):
    """What the extra trials of `--settle` show about one case that did worse."""

    case_id: str
    """The id of the case."""
    finding: Finding = "open"
    """`broken`: worse beyond chance. `cleared`: no worse in the extra trials. `unsettled`: still
    behind, but by too little to confirm. `open`: cut off by three errors, `--max-cost` or Ctrl-C.
    """
    pairs: int = 0
    """The number of pairs of extra trials that were graded."""
    passes: tuple[int, int] = (0, 0)
    """The passes in those pairs, of the first candidate and of the later one."""
    errors: int = 0
    """The number of extra trials that ended in an error."""
    p_value: float | None = None
    """The p-value of the test on those pairs."""
    level: float | None = None
    """The p-value at or below which the case counts as broken."""


class Comparison(Record):
    """The comparison of two sides. A side is one candidate of one run."""

    before: str
    """The name of the earlier side: the first candidate, or the baseline."""
    after: str
    """The name of the later side."""
    cases: int
    """The number of cases that were graded on both sides, and so are paired."""
    difference: float | None
    """The mean change in a case's share of passed trials, `after` minus `before`. 0.1 is 10 points.
    """
    interval: tuple[float, float] | None
    """The 95% interval of the difference."""
    p_value: float | None
    """The two-sided p-value of the difference."""
    test: str
    """The name of the statistical test that gave the p-value."""
    won: list[str]
    """The cases that passed more often on the later side."""
    lost: list[str]
    """The cases that passed less often on the later side."""
    verdict: Literal["better", "worse", "undecided"]
    """Whether the later side is better or worse, beyond chance."""
    per_trial: dict[str, tuple[float, float] | None] = {}
    """Tokens, cost, steps and seconds, before and after, as means over the paired cases."""
    tokens: CostChange = CostChange()
    """How the tokens changed."""
    cost: CostChange = CostChange()
    """How the cost changed."""
    seconds: CostChange = CostChange()
    """How the agent's time changed."""
    settings: dict[str, tuple[Any, Any]]
    """Each setting that differs between the two sides, with its value before and after."""
    parts: dict[str, tuple[Any, Any]] = {}
    """The same by part: each skill, server, patch and paragraph that differs has an entry."""
    added: list[str]
    """The cases that only the later side has."""
    removed: list[str]
    """The cases that only the earlier side has."""
    changed: list[str]
    """The cases whose fingerprints differ between the sides. They are still paired."""
    paired_by_name: int = 0
    """How many cases Harbor ran on one side only. Nothing shows whether those tasks changed."""
    no_verdict: int = 0
    """The number of trials that are errors or never ran, on either side, in the cases that both
    have.
    """
    widest_interval: tuple[float, float] | None = None
    """The interval, widened to cover any outcome of the trials with no verdict."""
    withheld: str | None = None
    """Why the verdict is undecided, although the graded trials differ beyond chance."""
    broken: list[str] = []
    """Cases that got worse beyond chance: by `--settle` or, against a baseline, by its gate."""
    unsettled: list[str] = []
    """Suspects that `--settle` neither found broken nor cleared."""
    suspects: list[SuspectResult] | None = None
    """What `--settle` found for each case that did worse. Null without `--settle`."""
    picked_by_failure: str | None = None
    """The side from whose failures `--failed` chose the other side's cases."""
    same_to_the_end: tuple[int, int] | None = None
    """After a replay: the later side's trials that equal the earlier side's, and all its trials."""

    @property
    def what_differs(self) -> dict[str, tuple[Any, Any]]:
        return self.parts or self.settings

    @property
    def spending(self) -> dict[str, CostChange]:
        return {"tokens": self.tokens, "cost": self.cost, "seconds": self.seconds}

    @property
    def unfinished(self) -> list[str]:
        """The ids of the cases whose extra trials are unfinished, because of errors or a stop."""
        return [each.case_id for each in self.suspects or () if each.finding == "open"]

    @property
    def may_be_worse(self) -> bool:
        """Whether the pass rate may have fallen by more than 10 points, given the interval."""
        return not self.widest_interval or self.widest_interval[0] < -_NO_DIFFERENCE

    @property
    def other_causes(self) -> str:
        """A clause that names what differs between the runs besides the agent, or an empty text."""
        causes = [f"{plural(len(self.changed), 'case')} changed"] if self.changed else []
        causes += [f"the {role} changed" for role in _ROLES if _changed(role, self.settings)]
        clauses = [f"{' and '.join(causes)} between the runs"] if causes else []
        if self.picked_by_failure:
            clauses.append(f"only cases that {self.picked_by_failure} failed were run again")
        return ", and ".join(clauses)

    @property
    def sentence(self) -> str:
        """The comparison's verdict as one sentence for a report."""
        pair = f"{self.after} from {self.before}"
        if self.verdict != "undecided":
            return f"{self.after} is {self.verdict} than {self.before}."
        if self.withheld:
            way = "higher" if (self.difference or 0) > 0 else "lower"
            return f"Undecided: {self.after} scored {way} than {self.before}, but {self.withheld}."
        same, trials = self.same_to_the_end or (0, None)
        if same == trials:
            but = ", but the pass rate of some cases differs" if self.won or self.lost else ""
            return f"{self.after} did the same as {self.before} in every trial{but}."
        if not _is_narrow(self.interval):
            return f"Too few cases to tell {pair}."
        if not self.widest_interval or not _is_narrow(self.widest_interval):
            return f"Too many errors or missing trials to tell {pair}."
        low, high = map(points, self.widest_interval)
        though = f", though {self.other_causes}" if self.other_causes else ""
        within = f"within {low} to {high} points{though}"
        return f"{self.after} and {self.before} show no difference, {within}."


def compare_sides(before: Side, after: Side) -> Comparison:
    """Compare two candidates' results case by case, in pass rate, tokens, cost and seconds."""
    paired = compare(before.graded, after.graded)
    same = len(before.overlap(after).replayed.pairs)
    old, new = ({c.id: c for c in side.manifest.cases} for side in (before, after))
    common = [(old[name], case) for name, case in new.items() if name in old]
    by_name = {now.id for was, now in common if was.run_by_harbor != now.run_by_harbor}
    no_verdict = before.without_verdict(after.planned) + after.without_verdict(before.planned)
    worst = best = paired
    if no_verdict:
        worst = compare(before.assuming(True), after.assuming(False))
        best = compare(before.assuming(False), after.assuming(True))
    ends = [end for each in (paired, worst, best) for end in each.interval or ()]
    found = Comparison(
        before=before.name,
        after=after.name,
        **vars(paired),
        settings=_changed_settings(before, after),
        added=[case for case in new if case not in old],
        removed=[case for case in before.selected_by(after) if case not in new],
        changed=[b.id for a, b in common if not (a.is_unchanged_from(b) or b.id in by_name)],
        paired_by_name=len(by_name),
        no_verdict=no_verdict,
        widest_interval=(min(ends), max(ends)) if ends else None,
        picked_by_failure=next(
            (a.name for a, b in ((before, after), (after, before)) if a.picked_cases_of(b)), None
        ),
        same_to_the_end=(same, sum(map(len, after.planned.values()))) if same else None,
    )
    found.parts = what_differs(before.candidate, after.candidate, found.settings)
    _add_spending(found, before, after)
    if paired.verdict != "undecided":
        least = worst if paired.verdict == "better" else best
        if why := _why_withheld(found, paired, least, before, after):
            found.verdict, found.withheld = "undecided", why
    return found


def _why_withheld(
    found: Comparison, seen: Paired, least: Paired, before: Side, after: Side
) -> str | None:
    """Return why a significant change in pass rate gets no verdict, or None if it gets one.

    `seen` compares the graded trials. `least` also counts each trial with no verdict against it.
    """
    later_candidates = _count_later_candidates(before, after)

    def stands(paired: Paired) -> bool:
        return paired.verdict == seen.verdict and (paired.p_value or 0) * later_candidates <= ALPHA

    if not stands(seen):
        return f"with {later_candidates} candidates against the first, chance could explain that"
    if not stands(least):
        unknown = plural(found.no_verdict, "trial")
        return f"{unknown} with no verdict (errors, or never run) could overturn that"
    if _changed("judge", found.settings):
        return "the judge changed between the runs; regrade both with one judge"
    if _changed("simulator", found.settings):
        return "another model played the user; run both with one simulator"
    if found.picked_by_failure == (before if seen.verdict == "better" else after).name:
        return "--failed picked the cases on one side's bad luck; run all of them"
    regraded = before.same_traces(after)
    if incomparable := {*found.changed, *regraded}:
        better = seen.verdict == "better"
        rest = {c: own for c, own in after.assuming(not better).items() if c not in incomparable}
        if not stands(compare(before.assuming(better), rest)):
            what = "changed or regraded" if regraded else "changed"
            return f"that rests on {plural(len(incomparable), 'case')} {what} between the runs"
    return None


def _changed(role: str, settings: dict[str, tuple[Any, Any]]) -> bool:
    """Return whether the model in `role`, the judge or the simulator, differs between two runs.

    A run that needs no model in that role names none, which does not count as a change.
    """
    return role in settings and all(settings[role])


def _is_narrow(interval: Interval | None) -> bool:
    return interval is not None and max(map(abs, interval)) <= _NO_DIFFERENCE


def differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each key whose values differ."""
    return {n: (old.get(n), new.get(n)) for n in {**old, **new} if old.get(n) != new.get(n)}


def changed_given(old: CandidateInfo, new: CandidateInfo) -> dict[str, tuple[Any, Any]]:
    """Return the old and new values where two candidates' system prompts and tools differ.

    Only what both runs recorded is compared.
    """
    pairs = [(own, new.given_with_patches.get(key)) for key, own in old.given_with_patches.items()]
    changed: dict[str, tuple[Any, Any]] = {}
    for before, after in [*pairs, (old.given, new.given)]:
        changed |= differences(before, after) if before and after else {}
    return changed


def changed_candidate(old: CandidateInfo, new: CandidateInfo) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each setting that differs between two candidates.

    Changes to the system prompt and to the tools are included. A setting that either run did not
    record is left out.
    """
    unknown = {*old.unrecorded_settings, *new.unrecorded_settings}
    changed = differences(old.settings, new.settings)
    changed = {name: pair for name, pair in changed.items() if name not in unknown}
    changed = {name: pair for name, pair in changed.items() if not _is_only_masked(*pair)}
    given = changed_given(old, new)
    if changed.keys() & {*SPLIT_SETTINGS, "profile"}:
        # Those settings explain the prompt, and the tools that came or went.
        given = {name: pair for name, pair in given.items() if all(pair) and ":" in name}
    return changed | given


def _is_only_masked(old: Any, new: Any) -> bool:
    """Return whether a setting differs only by secrets that an earlier release stored unmasked."""
    before, after = (json.dumps(value, sort_keys=True) for value in (old, new))
    pattern = r'(?:[^"\\]|\\.)+'.join(map(re.escape, after.split(MASK)))
    return MASK in after and re.fullmatch(pattern, before) is not None


def _changed_settings(before: Side, after: Side) -> dict[str, tuple[Any, Any]]:
    old, new = (
        m.versions | m.model_dump(include={*_ROLES}) for m in (before.manifest, after.manifest)
    )
    return changed_candidate(before.candidate, after.candidate) | differences(old, new)


def _add_spending(found: Comparison, before: Side, after: Side) -> None:
    """Fill in a comparison's means per trial, and its verdicts on tokens, cost and seconds."""
    spending = before.spending_against(after)
    found.per_trial = {name: spending.compare(name).means for name in MEASURES}
    earlier = {case.id: case for case in before.manifest.cases}
    changed = {
        case.id
        for case in after.manifest.cases
        if case.id in found.changed and not case.has_task_of(earlier[case.id])
    }
    doubt = None
    if _changed("simulator", found.settings):
        doubt = "another model played the user"
    elif found.picked_by_failure:
        doubt = "--failed picked the cases by one side's failures"
    timed_apart = "another version of dsh-evals timed one of the runs"
    doubts = (doubt, doubt, timed_apart if "dsh-evals" in found.settings else doubt)
    found.tokens, found.cost, found.seconds = (
        spending.judge(name, _count_later_candidates(before, after), changed, why)
        for name, why in zip(found.spending, doubts, strict=True)
    )


def _count_later_candidates(before: Side, after: Side) -> int:
    """Count the comparisons to correct for: one per later candidate, or 1 between two runs."""
    return len(after.manifest.candidates) - 1 if before.manifest is after.manifest else 1
