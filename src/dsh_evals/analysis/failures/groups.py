"""Puts each trial that did not pass into one group, by its likely cause."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from dsh_assertions.trace import Record
from dsh_dataset_loader.case import HEALTH

from ...store import Status, TrialKey, TrialResult
from ...store.failed_calls import error_line
from ...store.reviews import CAUSE as REVIEW
from ..tally import grouped, without_turn
from .causes import by_cause
from .evidence import TOOL_ERRORS, bare_error
from .words import blanked

_NOT_OF_THE_TASK = (HEALTH, "toolBehavior", "promptCache", "rootMetrics", "limits", "not-")
"""Prefixes of the assertion types whose pass does not show that the agent did the task."""


class Example(Record):
    """Names one trial as an example of a group of failures, with the reasons that it failed."""

    case_id: str
    """The id of the trial's case."""
    candidate: str
    """The label of the trial's candidate."""
    repeat: int
    """The trial's number among those of its case and candidate, from 0."""
    reasons: list[str]
    """Why the trial did not pass."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case_id, self.candidate, self.repeat)


class FailureGroup(Record):
    """Describes a group of trials that seem to have failed for the same cause."""

    id: str
    """The group's name in the address of `report.html`."""
    summary: str
    """One line that says what its trials have in common."""
    trials: int
    """The number of its trials."""
    cases: list[str]
    """The cases of its trials."""
    candidates: dict[str, int]
    """The number of its trials, by candidate."""
    causes: list[str]
    """The `causes` of its trials, the commonest first."""
    example: Example
    """One of its trials."""
    allow: str | None = None
    """If only tool errors failed its trials: the item of `assert` that allows them."""
    members: list[TrialKey]
    """Each of its trials, as the case's id, the candidate's label and the repeat."""


def group_trials(results: Sequence[TrialResult], status: Status) -> list[FailureGroup]:
    """Group the trials that have this status by their likely cause, the largest group first.

    The trials that passed show what does no harm.
    """
    chosen = [result for result in results if result.status == status]
    if status == "error":
        summaries = _error_summaries(chosen)
    else:
        plain = {result.key: summary for result in chosen if (summary := _plain_cause(result))}
        others = [result for result in chosen if result.key not in plain]
        found = plain | by_cause(others, [result for result in results if result.status == "pass"])
        summaries = [found[result.key] for result in chosen]
    groups = (_group(*each) for each in grouped(zip(summaries, chosen, strict=True)).items())
    return sorted(groups, key=lambda group: -group.trials)


def _plain_cause(result: TrialResult) -> str | None:
    """Return the cause of a failed trial if it needs no search: a review, a peek or a recovery."""
    for problem in result.problems:
        if problem.cause == REVIEW and problem.assertion is None:
            return f"A review failed the trial: {''.join(blanked(problem.text))}"
        if without_turn(problem.cause) == "dsh.integrity.peeked":
            return "The agent reached for the cases, the runs or the .env file"
    if _has_recovered(result):
        return "The agent recovered from a tool error, and nothing else failed"
    return None


def _error_summaries(results: list[TrialResult]) -> list[str]:
    """Return a summary for each trial that ended in an error: its code, and mostly its message.

    If several messages of one code occur in only one case each, those are left out.
    """
    errors = list(map(_code_and_message, results))
    cases = grouped(zip(errors, (result.case_id for result in results), strict=True))
    rare = {error for error, own in cases.items() if len(set(own)) == 1}
    varies = Counter(code for code, _ in rare)
    return [
        code
        if not message or ((code, message) in rare and varies[code] > 1)
        else f"{code}: {message}"
        for code, message in errors
    ]


def _code_and_message(result: TrialResult) -> tuple[str, str]:
    """Return a trial's error code, and its blanked message or the error in the quoted output."""
    if not result.problems:
        return "The trial gave no verdict", ""
    problem = result.problems[0]
    output = problem.text.partition("\n")[2]
    message = bare_error(error_line(output)) if output else problem.text
    return without_turn(problem.cause), "".join(blanked(message))


def _has_only_tool_errors(result: TrialResult) -> bool:
    return result.status == "fail" and result.causes == [TOOL_ERRORS]


def _has_recovered(result: TrialResult) -> bool:
    """Return whether only a tool error failed the trial, and the agent did get past it."""
    if not _has_only_tool_errors(result):
        return False
    did_the_task = any(
        a.passed and not a.type.startswith(_NOT_OF_THE_TASK) for a in result.assertions
    )
    return did_the_task or {c.worked_later for c in result.failed_calls if c.is_tool_error} == {
        True
    }


def _group(summary: str, members: list[TrialResult]) -> FailureGroup:
    first = members[0]
    causes = Counter(cause for result in members for cause in result.causes)
    name = json.dumps([first.status, summary])
    return FailureGroup(
        id=hashlib.sha256(name.encode()).hexdigest()[:8],
        summary=summary,
        trials=len(members),
        cases=list(dict.fromkeys(result.case_id for result in members)),
        candidates=Counter(result.candidate for result in members),
        causes=[cause for cause, _ in causes.most_common()],
        example=Example(**first.key._asdict(), reasons=first.reasons),
        allow=_allowance(members) if all(map(_has_only_tool_errors, members)) else None,
        members=[result.key for result in members],
    )


def _allowance(members: list[TrialResult]) -> str | None:
    """Return a line of YAML for an `executionHealth` that allows these trials' tool errors.

    It also keeps the tools that their cases already allow. Return None if no failed tool is known.
    """
    tools = {call.tool for r in members for call in r.failed_calls if call.is_tool_error}
    if not tools:  # A run of an earlier release, which was kept without its traces.
        return None
    for config in {a.value for r in members for a in r.assertions if a.type == HEALTH}:
        with suppress(ValueError):
            allowed = json.loads(config).get("allowToolErrors", [])
            tools.update([allowed] if isinstance(allowed, str) else allowed)
    names = (name if name.isidentifier() else json.dumps(name) for name in sorted(tools))
    return f"- {{type: {HEALTH}, config: {{allowToolErrors: [{', '.join(names)}]}}}}"
