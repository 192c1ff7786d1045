"""Has promptfoo grade the stored trials of a run, and puts the run into its history."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from dsh_assertions import Trace
from dsh_assertions.matching import holds, name_matches
from dsh_dataset_loader import Case
from dsh_dataset_loader.assertion_types import TRACED
from dsh_provider.candidate import EvalData
from dsh_provider.masking import Masker

from .columns import PromptfooOptions
from .judge import Judge
from .promptfoo import rows
from .promptfoo.cli import GradingError, Promptfoo, scratch
from .promptfoo.spans import to_spans
from .promptfoo.suite import Suite
from .store import RunFolder, TrialKey, TrialRecord, TrialResult
from .store.records import NOT_GRADED
from .text import warn

_Results = dict[TrialKey, TrialResult]


@dataclass(frozen=True)
class Grader:
    promptfoo: Promptfoo
    masker: Masker
    judge: Judge | None = None
    options: PromptfooOptions = field(default_factory=PromptfooOptions)
    timeline: bool = False

    def grade(
        self,
        run: RunFolder,
        cases: Sequence[Case],
        stop: threading.Event,
        standing: Mapping[str, TrialResult] | None = None,
    ) -> list[TrialResult]:
        """A result for every stored trial, even if promptfoo breaks.

        A `standing` grade, found by trace id, is kept: asking the judge again would cost money
        and give a failed trial a second chance.
        """
        by_id, standing = {case.id: case for case in cases}, standing or {}
        results: _Results = {}
        open_keys: set[TrialKey] = set()

        def fill(suite: Suite) -> None:
            for (case_id, repeat), records in _by_row(run):
                case, cells = by_id[case_id], {}
                for record in records:
                    if record.trace_id in standing:
                        results[record.key] = standing[record.trace_id]
                        continue
                    result = results[record.key] = _before_grading(record, case)
                    cells[record.candidate] = self._cell_to_grade(run, case, record, result)
                    open_keys.update([record.key] if result.causes == [NOT_GRADED] else [])
                if cells:
                    suite.add_case(case, repeat, cells)

        earlier = self.promptfoo.evals_of(run.manifest.id)
        try:
            graded = self._evaluate(run, fill, stop, keep=not standing)
            for key in open_keys & graded.keys():
                results[key] = rows.read_row(self.masker.verbatim(graded[key]), results[key])
            if standing:
                self._replay(run, results, stop)
            self._forget(earlier, stop)
        except GradingError as error:
            warn(f"{error}\nThe trials are stored; `regrade` or --resume finishes the job.")
        return list(results.values())

    def publish(
        self, run: RunFolder, results: Sequence[TrialResult], stop: threading.Event
    ) -> None:
        """Show a graded run in promptfoo's history, once. It needs no dataset and no judge."""
        earlier = self.promptfoo.evals_of(run.manifest.id)
        self._replay(run, {result.key: result for result in results}, stop)
        self._forget(earlier, stop)

    def _replay(self, run: RunFolder, results: _Results, stop: threading.Event) -> None:
        cases = {case.id: case for case in run.manifest.cases}

        def fill(suite: Suite) -> None:
            for (case_id, repeat), records in _by_row(run):
                cells = {}
                for record in records:
                    result = results[record.key]
                    error = "\n".join(result.reasons) if result.status == "error" else None
                    cell = _cell(run, record, cases[case_id].prompt, error, self.timeline)
                    cell["response"]["metadata"]["checks"] = [rows.replayed(result)]
                    cells[record.candidate] = cell
                suite.add_replay(cases[case_id], repeat, cells)

        self._evaluate(run, fill, stop, keep=True)

    def _cell_to_grade(
        self, run: RunFolder, case: Case, record: TrialRecord, result: TrialResult
    ) -> rows.Json:
        error = None if result.causes == [NOT_GRADED] else "\n".join(result.reasons)
        traced = self.timeline or any(leaf.base_type in TRACED for leaf in case.leaves())
        cell = _cell(run, record, self.masker.verbatim(case.prompt), error, traced)
        if error is None:
            cell["response"]["metadata"]["checks"] = rows.own_results(case, record.attempt)
        return cell

    def _evaluate(
        self, run: RunFolder, fill: Callable[[Suite], None], stop: threading.Event, *, keep: bool
    ) -> dict[TrialKey, rows.Json]:
        with scratch() as folder, Suite(folder, run.manifest, self.masker, self.judge) as suite:
            fill(suite)
            return suite.evaluate(self.promptfoo, self.options, stop, keep=keep)

    def _forget(self, eval_ids: list[str], stop: threading.Event) -> None:
        for eval_id in eval_ids:
            with scratch() as folder:
                self.promptfoo.run(["delete", "eval", eval_id], folder, stop)


def _by_row(run: RunFolder) -> Iterator[tuple[tuple[str, int], Iterator[TrialRecord]]]:
    return groupby(run.records(), lambda record: (record.case_id, record.repeat))


def _cell(
    run: RunFolder, record: TrialRecord, prompt: str, error: str | None, traced: bool
) -> rows.Json:
    candidate = next(c for c in run.manifest.candidates if c.label == record.candidate)
    caps = EvalData.model_validate(candidate.eval_data)
    cell: rows.Json = {"response": rows.response(record, prompt, caps, error)}
    if traced and record.attempt.trace:
        cell["spans"] = to_spans(record.attempt.trace)
    return cell


def _before_grading(record: TrialRecord, case: Case) -> TrialResult:
    result = TrialResult.ungraded(
        record, case.category, "promptfoo did not finish; regrade the run"
    )
    trace = record.attempt.trace
    if trace and result.causes == [NOT_GRADED] and _spans_hide_the_answer(case, trace):
        result.causes = ["trajectory:tool-args-match"]
        result.reasons = [
            "trajectory:tool-args-match: undecided: it needs a value that is masked in the spans; "
            "toolBehavior's `arguments` sees the whole trace"
        ]
    return result


def _spans_hide_the_answer(case: Case, trace: Trace) -> bool:
    for assertion in case.leaves():
        wanted = assertion.value
        if assertion.base_type == "trajectory:tool-args-match" and isinstance(wanted, dict):
            name = str(wanted.get("name") or wanted.get("pattern") or "*")
            arguments = wanted.get("args", wanted.get("arguments"))
            calls = [call for call in trace.calls() if name_matches(name, call.name)]
            if any(holds(call.arguments, arguments, masked=call.masked) is None for call in calls):
                return True
    return False
