"""A trial's status the moment it ends, before promptfoo has run its assertions."""

from dataclasses import replace
from typing import NamedTuple

from dsh_assertions import Verdict
from dsh_dataset_loader import Assertion, Case
from dsh_provider import Attempt

from ..store import Status
from .cut_short import evidence_so_far, weighed
from .decide import Evidence, decide
from .outcome import Outcome


class StatusSoFar(NamedTuple):
    status: Status
    provisional: bool
    """Whether promptfoo's assertions may yet make it worse."""


def status_so_far(case: Case, attempt: Attempt) -> StatusSoFar:
    """What `decide` says if every assertion of promptfoo's passes. It is for progress alone."""
    checked = attempt.verdicts or attempt.verdicts_before_error
    if not checked:
        return StatusSoFar(decide(evidence_so_far(case, attempt)).status, False)
    verdicts = iter(checked)

    def outcome(assertion: Assertion) -> Outcome:
        kind = assertion.type
        found = Outcome.of_check(kind, next(verdicts)) if assertion.is_ours else Outcome(kind, kind)
        return replace(found, veto=kind == "executionHealth")

    guards = Outcome.of_check("guards", Verdict(rules=attempt.guards))
    outcomes = [*weighed(case, outcome), replace(guards, weight=0, veto=True)]
    status = decide(Evidence(outcomes, case.threshold, late_error=attempt.error)).status
    return StatusSoFar(status, status != "fail" and not all(a.is_ours for a in case.leaves()))
