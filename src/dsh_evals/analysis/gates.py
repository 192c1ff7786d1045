"""Checks the gates that decide a CI job: the pass rate, the baseline and the cost.

A gate holds only if it would hold whether the trials with no verdict had passed or failed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dsh_assertions.trace import Record

from ..errors import RefusalError
from ..store import Manifest, Request, RunFolder
from ..store.renames import new_ids
from ..text import command_line, percent, plural, short_path, signed_percent
from .comparison import Comparison, Side, compare_sides, sides
from .spending import SMALLEST_CHANGE, has_passed
from .stats import Regression, check_regression, pass_rates

_ROUNDING = 1e-9
# The fewest cases on which the paired test can give a verdict.
_FEWEST_CASES = 6
_CERTAIN = "trials that were the same to the end passed before and now fail, which is not chance"


class Gate(Record):
    """Holds the result of one gate for one candidate."""

    name: str
    """The gate's flag without its dashes, such as `min-pass-rate` or `baseline`."""
    candidate: str
    """The label of the candidate that it was applied to."""
    holds: bool
    """Whether the candidate got through the gate."""
    reason: str
    """Why the gate holds or fails, written for people."""
    conclusive: bool = True
    """False if it fails only for lack of evidence, or holds without showing that all is well."""
    broken: list[str] = []
    """Cases that always passed and now never do, beyond chance."""
    suspects: list[str] = []
    """Other cases that did worse."""
    repeat_command: str | None = None
    """A command that repeats the cases that did worse, to find out whether they are broken."""
    p_value: float | None = None
    """The p-value of the test over every trial, stratified by case."""


def pass_rate_gate(side: Side, least: float) -> Gate:
    """Check that a candidate's pass rate is at least `least`, and return the gate's result.

    The gate holds only if it would also hold with every trial that has no verdict as a fail.
    """
    rate = pass_rates(side.graded).pass_rate
    worst, best = (pass_rates(side.assuming(passed)).pass_rate for passed in (False, True))
    holds = conclusive = False
    if rate is None or worst is None or best is None:
        reason = "no trial has a verdict"
    elif rate < least - _ROUNDING:
        reason = f"the pass rate {percent(rate, least)} is below {percent(least, rate)}"
        conclusive = best < least - _ROUNDING
        if not conclusive:
            reason += f", but {percent(best)} if the trials with no verdict pass"
            reason += "" if _is_import(side) else "; resume the run"
    elif worst < least - _ROUNDING:
        at_worst = f"{percent(worst, least)} if the trials with no verdict fail"
        reason = f"the pass rate is {percent(rate)}, but {at_worst}"
    elif not least and rate < 1:
        holds, reason = True, "a minimum of 0 allows every failure"
    else:
        holds = conclusive = True
        reason = f"the pass rate {percent(rate)} is at least {percent(least)}"
    return Gate(
        name="min-pass-rate", candidate=side.name, holds=holds, reason=reason, conclusive=conclusive
    )


@dataclass(frozen=True)
class Baseline:
    """Holds an earlier run, and checks the gates that compare a new run with it."""

    path: Path
    sides: list[Side]

    @classmethod
    def open(cls, path: Path) -> "Baseline":
        run = RunFolder.open(path)
        return cls(path, sides(run.manifest, run.results(), " (baseline)"))

    def paired_with(self, manifest: Manifest) -> "Baseline":
        """Return the baseline with each renamed case under the id that it has in the manifest."""
        own = self.sides[0].manifest
        if not (ids := new_ids(own.cases, manifest.cases)):
            return self
        today = {case.id: case for case in manifest.cases}
        places = {
            old: today[new].model_dump(include={"domain", "category"}) for old, new in ids.items()
        }
        cases = [
            c.model_copy(update={"id": ids[c.id], "stored_id": c.id, **places[c.id]})
            if c.id in ids
            else c
            for c in own.cases
        ]
        results = [
            r.model_copy(update={"case_id": ids[r.case_id], **places[r.case_id]})
            if r.case_id in ids
            else r
            for side in self.sides
            for r in side.results
        ]
        renamed = own.model_copy(update={"cases": cases})
        return replace(self, sides=sides(renamed, results, " (baseline)"))

    def require_comparable(self, manifest: Manifest) -> None:
        """Raise `RefusalError` unless the run can be compared with this baseline."""
        where, own = short_path(self.path), self.sides[0].manifest
        if own.rehearsal != manifest.rehearsal:
            raise RefusalError(
                f"cannot compare with {where}: only one of the runs is a rehearsal; "
                "name two runs of the same kind"
            )
        if manifest.request.shard and not manifest.cases:
            raise RefusalError("this shard has no case to compare; put --baseline on `merge`")
        if not {case.id for case in own.cases} & {case.id for case in manifest.cases}:
            raise RefusalError(f"no case in common with {where}; name a run of the same cases")
        for candidate in manifest.candidates:
            self._counterpart(candidate.label)

    def _counterpart(self, label: str) -> Side:
        """Return the baseline's candidate with this label, or its only candidate.

        Raise `RefusalError` if it has several candidates and none has the label.
        """
        same = [side for side in self.sides if side.candidate.label == label]
        if not same and len(self.sides) > 1:
            labels = ", ".join(side.candidate.label for side in self.sides)
            raise RefusalError(
                f"{short_path(self.path)} has no candidate {label}, only {labels}; "
                "use one of those labels, or a baseline with a single candidate"
            )
        return (same or self.sides)[0]

    def judge(self, after: Side) -> tuple[Comparison, Gate]:
        """Test a candidate for a regression against the baseline run.

        Return the comparison of the two, and the result of the baseline gate.
        """
        before = self._counterpart(after.candidate.label).reviewed_like(after)
        comparison, regraded = compare_sides(before, after), before.same_traces(after)
        replayed = before.overlap(after).replayed
        old, new = before.without(replayed), after.without(replayed)
        found = check_regression(old.graded, new.graded, regraded)
        regression = _CERTAIN if replayed.lost else _regression(old, new, found, comparison)
        failure = (
            regression
            or _why_verdicts_lack(old, new, found, comparison)
            or _why_too_few_paired(before, after, comparison)
        )
        reason, conclusive = (
            failure or "no regression beyond chance",
            bool(regression or not failure),
        )
        nothing_passed = not any(map(any, after.graded.values()))
        repeats = max(found.repeats_needed, 5)
        if not failure and (nothing_passed or _cannot_fail(old, new)):
            conclusive = not (nothing_passed or found.suspects)
            few = "the baseline has so few passes that the gate would hold if every trial failed"
            if replayed.left_out:
                few = "so few trials ran live that the gate would hold if all of those failed"
            reason = f"no case did worse, though {few}" if conclusive else few
            reason += "" if _is_import(after) else f"; {_how_to_add_trials(before, after, repeats)}"
        if replayed.left_out and not replayed.lost:
            same = plural(len(replayed.left_out), "trial")
            reason += f" (leaving out {same} that went the same to the end)"
        if comparison.other_causes:
            reason += f" ({comparison.other_causes})"
        certain, lost = {*regraded, *replayed.lost}, {*replayed.lost, *found.broken}
        worse = list(dict.fromkeys([*replayed.lost, *found.broken, *found.suspects]))
        broken = [
            case
            for case in worse
            if case in lost and all(before.graded[case]) and not any(after.graded[case])
        ]
        suspects = [case for case in worse if case not in broken]
        # If both runs graded the same traces, chance played no part, so repeats would not help.
        unsettled = [case for case in suspects if case not in certain]
        repeat = repeat_words(after.manifest.request, repeats, unsettled)
        return comparison, Gate(
            name="baseline",
            candidate=after.name,
            holds=not failure,
            reason=reason,
            conclusive=conclusive,
            broken=broken,
            suspects=suspects,
            repeat_command=command_line(*repeat) if unsettled and not _is_import(after) else None,
            p_value=found.suite_p_value,
        )

    def cost_gate(self, after: Side, comparison: Comparison, allowed: float) -> Gate:
        """Check that a candidate's cost rose by at most the share `allowed` over the baseline's.

        Return the result as the `--max-cost-increase` gate.
        """
        before = self._counterpart(after.candidate.label)
        holds, conclusive, reason = _check_cost(before, after, comparison, allowed)
        if holds and comparison.no_verdict:
            reason += f" (leaving out {plural(comparison.no_verdict, 'trial')} with no verdict)"
        reason += f" ({comparison.other_causes})" if comparison.other_causes else ""
        name = "max-cost-increase"
        return Gate(
            name=name, candidate=after.name, holds=holds, reason=reason, conclusive=conclusive
        )


def _check_cost(
    before: Side, after: Side, comparison: Comparison, allowed: float
) -> tuple[bool, bool, str]:
    """Test whether the cost rose by more than the share `allowed`. With no cost, use tokens.

    Return whether the cost gate holds, whether that is conclusive, and the reason.
    """
    if not comparison.cases:
        return False, False, "no case has a verdict in both runs"
    name = "cost" if any(comparison.per_trial["cost"] or ()) else "tokens"
    spending, limit = before.spending_against(after), f"the {percent(allowed)} allowed"
    found = spending.compare(name, allowed=allowed)
    if found.change is None:
        if found.means:
            return False, True, f"{name} rose from nothing"
        why = "the endpoint did not count the tokens of every trial"
        return False, False, f"the cost is unknown, as {why}"
    seen = f"{name} changed by {signed_percent(found.change)}"
    over = f"which is more than {limit}, and chance cannot explain it"
    if found.verdict == "dearer":
        return False, True, f"{seen}, {over}"
    # Trials that fail early must not make up for a rise in the others.
    if (passing := spending.compare(name, has_passed, allowed)).verdict == "dearer":
        rise = f"by {signed_percent(passing.change)} in the trials that passed"
        return False, True, f"{seen}, but {rise}, {over}"
    if never_ran := sum(map(len, after.planned.values())) - len(after.results):
        return False, False, f"{seen}, but {plural(never_ran, 'trial')} never ran; resume the run"
    if too_few := _why_too_few_paired(before, after, comparison):
        return False, False, too_few
    if found.change <= allowed + _ROUNDING:
        return True, True, f"{seen}, which is within {limit}"
    if found.change < SMALLEST_CHANGE:
        return True, True, f"{seen}, which is too small to count"
    advice = "" if _is_import(after) else "; add --repeat to both runs"
    if not found.interval:
        return False, False, f"{seen}, and the trials are too few to tell that from chance{advice}"
    return True, False, f"{seen}, which is more than {limit}, but chance could explain that{advice}"


def _regression(before: Side, after: Side, found: Regression, comparison: Comparison) -> str | None:
    """Describe the regression against the baseline, or return None if none is certain.

    It is certain only if the trials with no verdict could not overturn it.
    """
    if not (comparison.cases and _found_regression(found)):
        return None
    at_best = _assuming(before, after, passed=True) if comparison.no_verdict else found
    if found.paired.verdict == at_best.paired.verdict == "worse":
        return "more cases got worse than chance can explain (paired test)"
    if set(found.broken) & set(at_best.broken):
        return "some cases that always passed now never do, and chance cannot explain it"
    if found.suite_worse and at_best.suite_worse:
        test = f"exact test over every trial, p = {found.suite_p_value:.2g}"
        return f"these cases pass less often than chance can explain ({test})"
    return None


def _why_verdicts_lack(
    before: Side, after: Side, found: Regression, comparison: Comparison
) -> str | None:
    """Return why the missing verdicts keep the baseline gate from holding, or None."""
    if not comparison.cases:
        return "no case has a verdict in both runs"
    if _found_regression(found):
        unknown = "the trials with no verdict could overturn that"
        return f"the graded trials did worse, but {unknown}; {_resume_advice(before, after)}"
    if comparison.no_verdict and _found_regression(_assuming(before, after, passed=False)):
        return (
            f"the trials with no verdict could hide a regression; {_resume_advice(before, after)}"
        )
    return None


def _found_regression(found: Regression) -> bool:
    """Return whether the regression test had cases to compare, and found a regression."""
    return found.paired.cases > 0 and not found.holds


def _assuming(before: Side, after: Side, *, passed: bool) -> Regression:
    """Run the regression test against the baseline, with an outcome for each missing verdict.

    Such a trial of the new run counts as `passed`, and one of the baseline as the opposite.
    """
    # A case counts as regraded only if the baseline has a verdict on it.
    regraded = before.same_traces(after) & before.graded.keys()
    return check_regression(before.assuming(not passed), after.assuming(passed), regraded)


def _resume_advice(before: Side, after: Side) -> str:
    """Return advice to resume the run or the baseline, whichever has trials with no verdict.

    For an imported run, the advice is to mend the errors.
    """
    gaps = {
        "the baseline": before.without_verdict(after.planned),
        "the run": after.without_verdict(before.planned),
    }
    names = " and ".join(name for name, trials in gaps.items() if trials)
    return f"mend the errors of {names}" if _is_import(after) else f"resume {names}"


def _why_too_few_paired(before: Side, after: Side, comparison: Comparison) -> str | None:
    """Return why a gate fails if under half of the cases pair with the baseline, or else None.

    A suite that has grown since the baseline is fine, and so is a run of a part of the baseline.
    """
    same_folder = before.manifest.request.datasets == after.manifest.request.datasets
    cases = len(after.planned) + (len(comparison.removed) if same_folder else 0)
    whole_baseline = comparison.cases >= max(len(before.selected_by(after)), _FEWEST_CASES)
    if 2 * comparison.cases >= cases or whole_baseline:
        return None
    return (
        f"only {comparison.cases:,} of {plural(cases, 'case')} can be paired with the baseline, "
        "which is under half; use a whole baseline of today's cases"
    )


def _cannot_fail(before: Side, after: Side) -> bool:
    """Return whether the baseline has so few passes that its gate holds even if all trials fail."""
    nothing_passes = {case: [False] * len(trials) for case, trials in after.planned.items()}
    worst = check_regression(before.graded, nothing_passes, before.same_traces(after))
    return worst.holds and bool(worst.suspects)


def _how_to_add_trials(before: Side, after: Side, repeats: int) -> str:
    """Return advice for a gate that has too few trials. `repeats` is the number to aim for."""
    runs = {"the baseline": before, "this run": after}
    if short := [name for name, side in runs.items() if side.manifest.request.repeat < repeats]:
        return f"make {' and '.join(short)} again with --repeat {repeats}"
    return "add cases, or raise --repeat in both runs"


def repeat_words(request: Request, repeats: int, cases: Sequence[str] = ()) -> list[str]:
    """Return the task and flags that run cases again, on the same datasets and candidates."""
    words = [request.task, "--repeat", str(repeats)]
    words += ["--datasets", request.datasets] if request.datasets != "datasets" else []
    words += [word for file in request.candidate for word in ("--candidate", file)]
    return [*words, *(word for case in cases for word in ("--case", case))]


def _is_import(side: Side) -> bool:
    """Return whether the run was imported. Such a run cannot be resumed or repeated."""
    return side.manifest.request.task == "import"
