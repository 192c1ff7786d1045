"""Builds a run's summary as blocks of plain text, for the terminal and `summary.md`."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from operator import eq
from typing import Any

from dsh_assertions.check import shorten

from ..analysis.comparison import Comparison
from ..analysis.findings import Findings
from ..analysis.gates import Gate
from ..analysis.tally import (
    CandidateTally,
    Tally,
    is_named_by_user,
    metric_values,
)
from ..rehearsal.proof import REFERENCE
from ..text import amount, percent, plural
from . import failures, parts, reviews, skills, splits, survivors
from .blocks import Answer, Block, CommandLine, Heading, Items, Paragraph, Snippet, Table, Title
from .dialogue import masked_key_note
from .replay import WHAT_IS_REUSED, difference_groups, replay_sentences
from .terms import explain
from .wording import (
    HOW_TO_SETTLE,
    MOST_NAMES,
    REHEARSAL,
    case_rates,
    comparison_sentence,
    gate_sentence,
    listed,
    must_pass_sentence,
    named,
    per_trial,
    rehearsed,
    setting_text,
    settled_sentence,
    size_of_change,
    spending_sentence,
    spent_by,
    warned_cases,
    withheld_spending,
)

_MOST_METRICS = 30
_MOST_SUSPECTS = 30
_MOST_SURVIVORS = 12
_LONGEST_SETTING = 60
_WORST_FIRST = ("broken", "open", "unsettled", "cleared")


def outline(findings: Findings) -> list[Block]:
    """Return a run's summary as blocks of text: the long lists, the headline, the statistics."""
    blocks: list[Block] = [*_title(findings)]
    blocks += [Paragraph(REHEARSAL, True)] if findings.manifest.rehearsal else []
    blocks += _warnings(findings)
    if findings.proofs:
        return [*blocks, *_proofs(findings), *_must_pass(findings), *map(Paragraph, findings.notes)]
    blocks += _failures(findings)
    reasons = (problem.text for result in findings.results for problem in result.problems)
    if note := next(filter(None, map(masked_key_note, reasons)), None):
        blocks.append(Paragraph(f"In a reason, {note[0]}."))
    blocks += _reviews(findings)
    blocks += [_answer(findings), *_must_pass(findings)]
    for gate in findings.gates:
        blocks += _gate(gate)
    if findings.gates:
        blocks.append(Paragraph(explain("gate", *["baseline"] * bool(findings.baseline))))
    if not findings.search:  # Its mixtures have a table of their own.
        blocks += [*_rates(findings.summary), *_case_rates(findings), *_metrics(findings)]
        blocks += _skills(findings)
        blocks += _splits(findings)
    blocks += _replay(findings)
    blocks += [Paragraph(note, True) for note in findings.notes]
    explained: set[str] = set()
    for comparison in findings.comparisons:
        blocks += _comparison(comparison, comparison_sentence(comparison, findings), explained)
    return [*blocks, *_study(findings)]


def _reviews(findings: Findings) -> Iterator[Block]:
    if results := reviews.reviewed(findings):
        yield Heading(f"Reviews ({len(results):,})")
        yield Items(reviews.entries(results))
        yield from (
            Heading("What the reviews changed"),
            Paragraph(reviews.summary_sentence(results)),
        )
    if rows := reviews.overruled_rows(findings):
        yield Table(reviews.COLUMNS, rows)
    if titles := [key.title for key in findings.reviewed_in_baseline]:
        count = plural(len(titles), "review")
        yield Paragraph(f"The baseline's statuses follow {count} by a person: {listed(titles)}.")


def _answer(findings: Findings) -> Answer:
    headline = findings.headline
    return Answer(headline.sentence, headline.explanation)


def _skills(findings: Findings) -> Iterator[Block]:
    rows = [
        [name, label, f"{loads.loaded_as_expected:,} of {loads.expected:,}"]
        + [f"{loads.loaded - loads.loaded_as_expected:,}"]
        + [listed(cases) or "-" for cases in (loads.missed, loads.unexpected)]
        for name, label, loads in skills.skill_rows(findings)
    ]
    if rows:
        yield from (Heading("Skills"), Table(skills.COLUMNS, rows), Paragraph(skills.HOW_TO_READ))


def _title(findings: Findings) -> Iterator[Block]:
    name = named(findings.manifest)
    if earlier := findings.baseline and named(findings.baseline):
        name = f"{name or 'this run'}, against the baseline {earlier}"
    if name:
        yield Title(" ".join(name.split()))


def _names(label: str, names: Sequence[str]) -> list[Block]:
    return [Paragraph(f"{label} ({len(names)}): {listed(names)}")] if names else []


def _warnings(findings: Findings) -> list[Block]:
    cases = warned_cases(findings)
    entries = [(warning, [shorten(f"in {', '.join(ids)}", 300)]) for warning, ids in cases.items()]
    return [Heading("Warnings"), Items(entries)] if entries else []


def _failures(findings: Findings) -> Iterator[Block]:
    for title, groups in failures.titled_groups(findings):
        yield Heading(title)
        yield Items([failures.group_entry(group, findings) for group in groups])


def _row(tally: Tally) -> list[str]:
    interval = " to ".join(map(percent, tally.interval)) if tally.interval else "-"
    counts = map(str, (tally.passed, tally.failed, tally.errors))
    return [*counts, percent(tally.pass_rate), interval]


def _rates(summary: dict[str, CandidateTally]) -> Iterator[Block]:
    columns = ["passed", "failed", "errors", "pass rate", "95% interval"]
    yield Heading("Results")
    yield Table(
        ["candidate", *columns, "tokens", "cost"],
        [[label, *_row(tally), *spent_by(tally)] for label, tally in summary.items()],
    )
    lacks_cost = any(tally.counted_cost is None for tally in summary.values())
    has_errors = any(tally.errors for tally in summary.values())
    yield Paragraph(explain("trial", "interval", *["error"] * has_errors, *["cost"] * lacks_cost))
    for kind, field in (("domain", "domains"), ("category", "categories")):
        rows = [
            [name, label, *_row(group)]
            for label, tally in summary.items()
            for name, group in getattr(tally, field).items()
        ]
        if len({row[0] for row in rows}) > 1:
            yield Table([kind, "candidate", *columns], sorted(rows, key=lambda row: row[0]))
    by_k = [
        [label, str(k), percent(tally.pass_at_k[k]), percent(tally.pass_hat_k[k])]
        for label, tally in summary.items()
        for k in tally.pass_at_k
    ]
    if len(by_k) > len(summary):
        yield Table(["candidate", "k", "pass@k (any of k)", "pass^k (all of k)"], by_k)
        yield Paragraph(explain("k"))
    for label, tally in summary.items():
        if tally.not_run:
            yield Paragraph(f"{plural(tally.not_run, 'trial')} of {label} never ran.", True)


def _case_rates(findings: Findings) -> Iterator[Block]:
    rates = case_rates(findings)
    if rows := [[case, label, *cells] for (case, label), cells in rates.items()]:
        is_flaky = any(tally.flaky for tally in findings.summary.values())
        header = ["flaky case" if is_flaky else "case", "candidate", "passed", "its own interval"]
        yield Table(header, rows[:MOST_NAMES])
        rest = f"report.html has {len(rows) - MOST_NAMES:,} more. " * (len(rows) > MOST_NAMES)
        yield Paragraph(rest + explain(*["flaky"] * is_flaky, "own interval"))


def _metrics(findings: Findings) -> Iterator[Block]:
    summary = findings.summary
    names = sorted({n for tally in summary.values() for n in tally.metrics if is_named_by_user(n)})
    if not names:
        return
    rows = [[name] for name in names[:_MOST_METRICS]]
    for label, tally in summary.items():
        values = metric_values(r for r in findings.results if r.candidate == label)
        for row in rows:
            mean, trials = tally.metrics.get(row[0]), len(values.get(row[0], ()))
            row.append("-" if mean is None else f"{amount(mean, 2)} ({plural(trials, 'trial')})")
    yield Table(["mean of the metric", *summary], rows)
    if rest := len(names) - len(rows):
        yield Paragraph(f"results.json has {plural(rest, 'more metric')}.")


def _splits(findings: Findings) -> list[Block]:
    lines = [Paragraph(sentence) for sentence in splits.sentences(findings)]
    return [Heading("Time and input"), *lines] if lines else []


def _replay(findings: Findings) -> Iterator[Block]:
    entries = []
    for group in difference_groups(findings):
        names = shorten(f"in {listed([key.title for key in group.trials])}", 300)
        entries.append((group.title, ["\n".join([names, *group.diffs])]))
    if entries:
        yield from (Heading("First differences from the recording"), Items(entries))
    if sentences := replay_sentences(findings):
        yield Paragraph(" ".join(sentences), True)
        yield Paragraph(WHAT_IS_REUSED)


def _must_pass(findings: Findings) -> list[Block]:
    return [Paragraph(must_pass_sentence(*each), True) for each in findings.must_pass.items()]


def _gate(gate: Gate) -> Iterator[Block]:
    yield Paragraph(gate_sentence(gate), True)
    yield from _names("Always passed, now never", gate.broken)
    if not (gate.holds and gate.repeat_command):
        yield from _names("Also did worse" if gate.broken else "Did worse", gate.suspects)
    else:
        yield from _names("Suspects, which chance could explain", gate.suspects)
        yield Paragraph(HOW_TO_SETTLE)
        yield CommandLine(gate.repeat_command)


def _explain_once(explained: set[str], *terms: str) -> list[Block]:
    """Return a paragraph on the terms that are not yet in `explained`, and add them to it."""
    new = [term for term in terms if term not in explained]
    explained.update(new)
    return [Paragraph(explain(*new))] if new else []


def _comparison(found: Comparison, conclusion: str, explained: set[str]) -> Iterator[Block]:
    yield Heading(f"{found.after} against {found.before}")
    if found.what_differs:
        rows = [[name, *_settings(values)] for name, values in found.what_differs.items()]
        yield Table(["what differs", found.before, found.after], rows)
    yield from _names("Cases added", found.added)
    yield from _names("Cases removed", found.removed)
    yield from _names("Cases changed", found.changed)
    if found.paired_by_name:
        by_name = f"{plural(found.paired_by_name, 'case')} paired by name with Harbor's tasks"
        yield Paragraph(f"{by_name}. Make sure that both runs used the same version of them.")
    header = ["per trial", found.before, found.after, "change", "95% interval", "verdict"]
    yield Table(header, per_trial(found))
    has_moved = bool(found.won or found.lost)
    is_undecided = any(row[-1] == "undecided" for row in per_trial(found))
    terms = [*["undecided"] * is_undecided, *["won"] * has_moved, "points"]
    yield from _explain_once(explained, *terms)
    yield from map(Paragraph, withheld_spending(found))
    yield from _names("Won", found.won)
    yield from _names("Lost", found.lost)
    yield from map(Paragraph, size_of_change(found))
    if spending := spending_sentence(found):
        yield Paragraph(spending, True)
    if conclusion:
        yield Paragraph(conclusion, True)
    if found.suspects is not None:
        suspects = sorted(found.suspects, key=lambda each: _WORST_FIRST.index(each.finding))
        rows = [
            [each.case_id, each.finding, *map(str, (each.pairs, *each.passes, each.errors))]
            for each in suspects[:_MOST_SUSPECTS]
        ]
        if rows:
            passed = [f"{side} passed" for side in (found.before, found.after)]
            yield Table(["suspect", "finding", "extra repeats", *passed, "errors"], rows)
            yield from _explain_once(explained, "suspect", "finding")
        yield Paragraph(settled_sentence(found), True)


def _study(findings: Findings) -> Iterator[Block]:
    """Yield the summary's blocks on what `ablate` or `bisect` found."""
    yield from map(Paragraph, parts.refusals(findings))
    if findings.parts:
        yield Heading("Parts")
        yield Table(parts.PART_COLUMNS, list(map(parts.part_row, findings.parts)))
        yield Paragraph(parts.HOW_TO_READ_PARTS)
        yield from (Paragraph(text, True) for text in parts.part_sentences(findings.parts).values())
    if findings.search and (study := findings.manifest.study):
        yield Heading(f"Mixtures of {plural(len(study.parts), 'difference')}")
        rows = [
            [each.label, *_row(tally)[:3], *spent_by(tally), parts.mixture_text(each, findings)]
            for each in study.mixtures
            if (tally := findings.summary.get(each.label))
        ]
        yield Table(["candidate", "passed", "failed", "errors", "tokens", "cost", "applied"], rows)
        if cause := findings.cause:
            yield Heading("What changed")
            yield Items([(each.id, [f"diff:\n{each.diff}"]) for each in cause.parts])
        for each in cause.parts if cause else ():
            yield Paragraph(parts.confirmation_sentence(each))


def _settings(values: tuple[Any, Any]) -> list[str]:
    """Format a setting's two values. Long ones start just before their first difference."""
    texts = [setting_text(value) for value in values]
    alike = sum(1 for _ in takewhile(bool, map(eq, *texts)))
    start = alike - _LONGEST_SETTING // 3 if alike > _LONGEST_SETTING * 2 // 3 else 0
    if max(map(len, texts)) <= _LONGEST_SETTING or not start:
        return [shorten(text, _LONGEST_SETTING) for text in texts]
    return [f"…{shorten(text[start:], _LONGEST_SETTING)}" for text in texts]


def _proofs(findings: Findings) -> Iterator[Block]:
    titles = {"broken": "Broken cases", "unproven": "Unproven cases", "skipped": "Skipped cases"}
    for status, title in titles.items():
        if proofs := [proof for proof in findings.proofs if proof.status == status]:
            yield Heading(f"{title} ({len(proofs)})")
            yield Items([(proof.case_id, proof.reasons) for proof in proofs])
    yield from _survivors(findings)
    if accuracy := findings.judge_accuracy:
        yield Heading("The judge")
        yield from map(Paragraph, accuracy.sentences())
        if accuracy.misses:
            yield Heading(f"Its misses ({len(accuracy.misses)})")
            by_case = groupby(accuracy.misses, lambda miss: miss.case_id)
            yield Items([(case_id, [*map(str, misses)]) for case_id, misses in by_case])
    yield from _splits(findings)
    yield _answer(findings)
    yield Heading("Rehearsal")
    yield Table(
        ["scripted agent", "should", "passed", "failed", "errors"],
        [
            [label, "pass" if label == REFERENCE else "fail", *_row(tally)[:3]]
            for label, tally in findings.summary.items()
        ],
    )
    yield Paragraph(explain("proof"))
    yield from [Paragraph(tried)] if (tried := survivors.mutants_tried(findings.proofs)) else []
    yield Paragraph(rehearsed(findings), True)


def _survivors(findings: Findings) -> Iterator[Block]:
    weak = [proof for proof in findings.proofs if proof.survivors]
    yield from [Paragraph(survivors.WHAT_TO_DO)] if weak else []
    left_out = sum(len(proof.survivors) for proof in weak)
    for proof in weak[:MOST_NAMES]:
        shown = proof.survivors[:_MOST_SURVIVORS]
        left_out -= len(shown)
        yield Heading(f"Survivors of {proof.case_id}")
        yield Snippet(survivors.as_counterexamples(shown))
    if left_out:
        yield Paragraph(f"report.html has {plural(left_out, 'more survivor')}.")
