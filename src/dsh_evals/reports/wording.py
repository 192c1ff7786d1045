"""Puts a run's findings into sentences and table cells, which all reports share."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from dsh_assertions.check import shorten

from ..analysis.comparison import Comparison
from ..analysis.findings import Findings
from ..analysis.gates import Gate
from ..analysis.stats.rates import wilson_interval
from ..analysis.tally import (
    MustPass,
    Totals,
    grouped,
    outcomes,
)
from ..store import Manifest
from ..text import amount, percent, plural, points, signed_percent

REHEARSAL = (
    "REHEARSAL: the model was scripted. This tests the cases and the pipeline, and says nothing "
    "about any agent."
)
HOW_TO_SETTLE = (
    "To settle them, run this command, and run it again with the baseline's agent. "
    "Then compare the two runs with `dsh-evals diff --baseline OLD --run NEW`."
)
_SHORT_COMMIT = 8
MOST_NAMES = 30
_LONGEST_NAME = 200


def listed(names: Sequence[str]) -> str:
    """Join at most 30 names with commas, and say how many more there are."""
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(shorten(name, _LONGEST_NAME) for name in names[:MOST_NAMES]) + more


def commit_of(manifest: Manifest) -> str:
    """Return the run's short commit id, or an empty string if the project is not in git."""
    if not manifest.commit:
        return ""
    return f"{manifest.commit[:_SHORT_COMMIT]}{'-dirty' if manifest.dirty else ''}"


def named(manifest: Manifest) -> str:
    """Return a run's label and commit as one name, or an empty string if it has neither."""
    commit = commit_of(manifest)
    return " at ".join(filter(None, [manifest.label, commit and f"commit {commit}"]))


def warned_cases(findings: Findings) -> dict[str, list[str]]:
    """Return each warning with the ids of the cases in which it occurred."""
    cases: dict[str, dict[str, None]] = {}
    for result in findings.results:
        retried = ["retried once, after its runtime crashed"] if result.retried else []
        for warning in (*result.warnings, *retried):
            cases.setdefault(warning, {})[result.case_id] = None
    return {warning: list(ids) for warning, ids in cases.items()}


def case_rates(findings: Findings) -> dict[tuple[str, str], tuple[str, str]]:
    """Return the passes and the 95% interval of each flaky case, by case and candidate.

    A run's only case is included even if it is not flaky. The interval of a pass rate is about
    other cases like these, so repeats of one case do not narrow it.
    """
    rates = {}
    for label, tally in findings.summary.items():
        graded = outcomes(result for result in findings.results if result.candidate == label)
        for case in graded if len(findings.manifest.cases) == 1 else tally.flaky:
            if (trials := len(graded[case])) > 1:
                passes = sum(graded[case])
                interval = " to ".join(map(percent, wilson_interval(passes / trials, trials)))
                rates[case, label] = (f"{passes} of {trials}", interval)
    return rates


def spent_by(totals: Totals) -> list[str]:
    """Format total tokens and cost. Each starts with "at least" if some trials lack the figure."""
    tokens = cost = "unknown"
    if totals.counted_usage:
        tokens = f"{'' if totals.usage else 'at least '}{totals.counted_usage.total:,}"
    if totals.counted_cost is not None:
        cost = f"{'at least ' if totals.cost is None else ''}{amount(totals.counted_cost, 4)}"
    return [tokens, cost]


def must_pass_sentence(label: str, found: MustPass) -> str:
    cases = plural(found.cases, "case")
    if not (found.failed or found.no_verdict):
        return f"mustPass holds for {label}: every trial of its {cases} passed."
    faults = [
        f"{what} in {listed(ids)}"
        for what, ids in (("a trial failed", found.failed), ("no verdict", found.no_verdict))
        if ids
    ]
    return (
        f"mustPass {'FAILS' if found.failed else 'is UNDECIDED'} for {label}: {'; '.join(faults)}."
    )


def gate_sentence(gate: Gate) -> str:
    state = "FAILS" if not gate.holds else "holds" if gate.conclusive else "cannot tell"
    return f"Gate {gate.name} {state} for {gate.candidate}: {gate.reason}."


def comparison_sentence(found: Comparison, findings: Findings) -> str:
    """Return a comparison's verdict, or an empty string if a gate or `--settle` has decided it.

    The comparison counts each case once. The baseline gate and `--settle` count every trial, so
    they can show a regression where the comparison has too few cases.
    """
    gate = findings.baseline_gate(found)
    is_shown_worse = found.broken or (gate and gate.conclusive and not gate.holds)
    if found.verdict != "undecided":
        return f"Over all cases, {found.sentence}" if found.broken else found.sentence
    if is_shown_worse and not found.withheld:
        return ""
    is_open = found.may_be_worse and not found.withheld
    if gate and gate.holds and gate.conclusive and is_open:
        return f"The gate is about these cases. About others like them: {found.sentence}"
    return found.sentence


def per_trial(found: Comparison) -> list[list[str]]:
    """Return a comparison's table rows for tokens, cost, steps and seconds per trial."""
    rows = []
    for name, means in found.per_trial.items():
        change = signed_percent(means[1] / means[0] - 1 if means and means[0] else None)
        tested = found.spending.get(name) if means else None
        verdict = ["", ""]
        if tested:
            verdict = [tested.interval_text or "too few trials", tested.verdict_text]
        rows.append([name, *(map(amount, means) if means else ["unknown"] * 2), change, *verdict])
    return rows


def spending_sentence(found: Comparison) -> str:
    """Return a sentence on whether a candidate is cheaper or faster, or else an empty string."""
    decided = {name: each for name, each in found.spending.items() if each.verdict != "undecided"}
    words = " and ".join(dict.fromkeys(each.verdict for each in decided.values()))
    changes = ", ".join(f"{name} {signed_percent(each.change)}" for name, each in decided.items())
    if {"cheaper", "dearer"} <= {each.verdict for each in decided.values()}:
        return f"{found.after} is {found.cost.verdict} than {found.before} by its price: {changes}."
    return words and f"{found.after} is {words} than {found.before}: {changes}."


def withheld_spending(found: Comparison) -> Iterator[str]:
    """Yield a sentence on why a clear change in tokens, cost or seconds got no verdict."""
    reasons = ((each.withheld, name) for name, each in found.spending.items() if each.withheld)
    for why, names in grouped(reasons).items():
        yield f"No verdict on the change in {', '.join(names)}: {why}."


def size_of_change(found: Comparison) -> Iterator[str]:
    """Yield sentences on how much a comparison's pass rate changed, and on the trials left out."""
    if found.difference is not None and found.interval and found.p_value is not None:
        low, high = map(points, found.interval)
        yield (
            f"Pass rate {points(found.difference)} points "
            f"over {plural(found.cases, 'paired case')} "
            f"(95% interval {low} to {high}; {found.test}, p = {found.p_value:.3g})."
        )
    if found.no_verdict:
        yield f"Left out: {plural(found.no_verdict, 'trial')} with no verdict."
    if found.same_to_the_end:
        same, trials = found.same_to_the_end
        yield f"The same to the end on both sides: {same:,} of {plural(trials, 'trial')}."


def setting_text(value: Any) -> str:
    """Format a candidate's setting on one line."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "(not set)" if value is None else " ".join(text.split())


def rehearsed(findings: Findings) -> str:
    """Return a sentence that counts a rehearsal's cases by their status."""
    counts = Counter(proof.status for proof in findings.proofs)
    states = ", ".join(
        f"{counts[state]} {state}" for state in ("proven", "unproven", "broken", "skipped")
    )
    return f"Rehearsed {plural(len(findings.proofs), 'case')}: {states}."


def settled_sentence(found: Comparison) -> str:
    """Return sentences on which cases the extra trials of `--settle` found broken or left open.

    They also name the unsettled cases and count the cleared ones, or say that no case did worse.
    """
    if not found.suspects:
        seen = f"{found.after} did worse than {found.before} on no case"
        if found.no_verdict:
            unknown = plural(found.no_verdict, "trial")
            return f"No suspect so far: {seen}, but {unknown} with no verdict could change that."
        return f"Nothing to settle: {seen}."
    parts = [f"No case was shown to be broken in {found.after}."]
    if found.broken:
        parts = [f"BROKEN in {found.after}, beyond chance: {listed(found.broken)}."]
    if unfinished := found.unfinished:
        parts.append(f"Left open, as more extra trials are needed: {listed(unfinished)}.")
    if doubtful := [each.case_id for each in found.suspects if each.finding == "unsettled"]:
        parts.append(f"Unsettled, as chance could explain the gap: {listed(doubtful)}.")
    if cleared := sum(each.finding == "cleared" for each in found.suspects):
        parts.append(f"{plural(cleared, 'suspect')} did no worse in fresh trials.")
    return " ".join(parts)
