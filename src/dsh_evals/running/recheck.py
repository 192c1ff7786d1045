"""Applies the current checks and limits of a case to a trial of an earlier version of it."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dsh_assertions import Check, Rule, Verdict
from dsh_assertions.trace import MASK
from dsh_provider import Candidate, Lab, Slot, sandbox_for
from dsh_provider.sandboxes.jail import why_no_jail
from dsh_provider.spec.candidate import EvalData

from ..config.project import Project
from ..executors import PlannedCase, in_slots
from ..store import CandidateInfo, CaseInfo, TrialRecord
from .plan import Planner

_Item = TypeVar("_Item")
_NO_WORKSPACE = "dsh.workspace"
_FOR_COMMANDS = ("env", "inheritEnv", "sandbox")
"""The settings of a candidate that decide how a `command` runs."""


def for_each(
    items: Iterator[_Item], lab: Lab, slots: int, work: Callable[[_Item, Slot], None]
) -> None:
    """Call `work` with each item and a free slot, in parallel, until done or the lab stops."""
    lock = threading.Lock()

    def take() -> _Item | None:
        with lock:
            return None if lab.stopping.is_set() else next(items, None)

    def serve(slot: Slot) -> None:
        while (item := take()) is not None:
            work(item, slot)

    in_slots(lab, slots, serve)


@dataclass(frozen=True)
class Recheck:
    """Checks one stored trial again, after its case has changed from `old` to `new`."""

    record: TrialRecord
    old: CaseInfo
    new: PlannedCase
    candidate: CandidateInfo
    project: Project
    planner: Planner

    def why_stale(self) -> str | None:
        """Return why the stored trial cannot be graded by the new case, or None if it can."""
        return self.why_another_task() or self._why_no_workspace()

    def why_another_task(self) -> str | None:
        """Return why the agent must run again for the new case, or None if its task is the same."""
        if not self.new.info.has_task_of(self.old):
            return "its prompt or workspace has changed"
        for name, used, limit in self._changed_limits():
            if used <= limit and self._was_stopped_by(name):
                return f"limits.{name} stopped it, and has been raised"
            if used > limit and self.new.case.reward_decides:
                return f"limits.{name} would now stop it, and its reward at that point is unknown"
        return None

    def _changed_limits(self) -> Iterator[tuple[str, float, float]]:
        """Yield the name of each changed limit, how much the trial used, and the new limit."""
        attempt, old, new = self.record.attempt, self.old.limits, self.new.task.limits
        if (trace := attempt.trace) is None or self.new.info.is_unchanged_from(self.old):
            return
        used = {
            "steps": sum(len(session.steps) for session in trace.sessions),
            "tokens": trace.counted_usage.total if trace.counted_usage else 0,
            "seconds": attempt.seconds or 0,
        }
        for name, amount in used.items():
            if old.get(name) != new.get(name):
                yield name, amount, new.get(name, math.inf)

    def _was_stopped_by(self, limit: str) -> bool:
        guards = self.record.attempt.guards
        return any(g.metric == f"dsh.limits.{limit}" and g.passed is False for g in guards)

    def _limits_exceeded(self) -> list[Rule]:
        """Return a failed rule for each lowered limit that would have stopped the trial."""
        return [
            Rule(
                metric=f"dsh.limits.{name}",
                passed=False,
                reason=f"used {used:,.10g} {name}, past its limit of {limit:,.10g} (limits.{name})",
            )
            for name, used, limit in self._changed_limits()
            if used > limit and not self._was_stopped_by(name)
        ]

    def _why_no_workspace(self) -> str | None:
        """Return why a trial's workspace cannot be rebuilt for its changed checks.

        Returns None if it can, or if no changed check needs it.
        """
        changed = [self.new.checks[index] for index in self._new_workspace_checks]
        if not changed:
            return None
        if any(check.reads_whole_container for check in changed):
            return "its verifier has changed, and only the workdir of its container was stored"
        if any(check.changes_workspace for check in changed) and (why := self._why_no_command()):
            return f"a command has changed, and {why}"
        stored = Candidate.model_construct(**self.candidate.settings)
        if not sandbox_for(stored, self.new.task).rebuildable:
            return "an outcome check has changed, and its in-place workspace is gone"
        cwd, content = self._candidate_workspace, self.planner.fingerprints.content
        if cwd and not (cwd.is_dir() and content(cwd) == self.candidate.settings.get("cwd")):
            return "an outcome check has changed, and so has the candidate's `cwd`"
        return None

    def _why_no_command(self) -> str | None:
        changes, workspace = self.record.attempt.changes, self.new.task.workspace
        if changes and changes.unstored:
            return f"its container is gone: {changes.unstored}"
        if any(MASK in value for value in self.candidate.settings.get("env", {}).values()):
            return "a secret in the candidate's `env` was stored masked"
        if workspace.teardown:
            return "what it would inspect is gone after `teardown`"
        if workspace.in_container:
            return None
        if workspace.keeps_services:
            return "the services that the agent left are gone"
        if "jail" in self.candidate.sandboxes and (why := why_no_jail()):
            return f"the agent's code needs the jail that it had: {why}"
        return None

    def run(self, slot: Slot) -> TrialRecord:
        """Check a stored trial against its changed case, and return the updated record.

        The record has the new case's id and fingerprint, a verdict for each current check, and a
        failed guard for each lowered limit that it exceeds. A changed check that cannot be given
        the trial's workspace is undecided.
        """
        record, new, stored = self.record, self.new, self._stored_verdicts
        attempt, info = record.attempt, new.info
        update = {"case_id": info.id, "case_fingerprint": info.fingerprint, "domain": info.domain}
        if not stored or attempt.trace is None:
            return record.model_copy(update=update)
        fresh = self._evaluate(slot)
        verdicts = []
        for index, (check, key) in enumerate(zip(new.checks, new.check_fingerprints, strict=True)):
            # The stored verdict was made with the real workspace and with unmasked values.
            keep_stored = key in stored and (check.needs_workspace or fresh[index].undecided)
            verdicts.append(stored[key] if keep_stored else fresh[index])
        field = "verdicts_before_error" if attempt.error else "verdicts"
        guards = [*attempt.guards, *self._limits_exceeded()]
        attempt = attempt.model_copy(update={field: verdicts, "guards": guards})
        return record.model_copy(
            update={**update, "attempt": attempt, "check_fingerprints": new.check_fingerprints}
        )

    def _evaluate(self, slot: Slot) -> dict[int, Verdict]:
        """Run a stored trial's trace checks and its case's new workspace checks.

        Returns the verdicts by the check's position. The workspace checks are undecided if the
        workspace cannot be rebuilt.
        """
        checks, wanted = self.new.checks, self._new_workspace_checks
        undecided = {}
        if why := self._why_no_workspace():
            verdict = Verdict(rules=[Rule(metric=_NO_WORKSPACE, passed=None, reason=why)])
            undecided, wanted = dict.fromkeys(wanted, verdict), []
        # A command may depend on the files of earlier commands, such as a build.
        last = max((index for index in wanted if checks[index].changes_workspace), default=-1)
        indexes = [
            index
            for index, check in enumerate(checks)
            if index in wanted
            or not check.needs_workspace
            or (check.changes_workspace and index < last)
        ]
        verdicts = slot.recheck(
            self.record.attempt,
            self.new.task.with_default_source(self._candidate_workspace),
            [checks[index] for index in indexes],
            EvalData.model_validate(self.candidate.eval_data),
            witnesses=self._old_checks_with_verdicts(commands=last >= 0) if wanted else (),
            candidate=self._candidate_for_commands,
        )
        return undecided | dict(zip(indexes, verdicts, strict=True))

    def _old_checks_with_verdicts(self, *, commands: bool) -> list[tuple[Check, Verdict]]:
        """Return the workspace checks that a trial was first given, each with its stored verdict.

        Checks that change the workspace are included only with `commands`. A rebuilt workspace is
        trusted only if these checks give the same verdicts on it.
        """
        current = dict(zip(self.new.check_fingerprints, self.new.checks, strict=True))
        found = []
        for key, verdict in self._stored_verdicts.items():
            check = current.get(key) or self.planner.stored_check(self.old, key, self.new.case)
            if not (check and check.needs_workspace) or check.reads_whole_container:
                continue
            if commands or not check.changes_workspace:
                found.append((check, verdict))
        return found

    @property
    def _stored_verdicts(self) -> dict[str, Verdict]:
        """Return the trial's stored verdicts, by the fingerprint of their check."""
        verdicts = self.record.attempt.reached_verdicts
        return dict(zip(self.record.check_fingerprints, verdicts, strict=False))

    @property
    def _new_workspace_checks(self) -> list[int]:
        """Return the positions of the checks that need the workspace and have no verdict yet."""
        stored, new = self._stored_verdicts, self.new
        return [
            index
            for index, key in enumerate(new.check_fingerprints)
            if stored and new.checks[index].needs_workspace and key not in stored
        ]

    @property
    def _candidate_for_commands(self) -> Candidate:
        settings = {n: value for n, value in self.candidate.settings.items() if n in _FOR_COMMANDS}
        readable = [self.project.root / path for path in self.candidate.readable]
        return Candidate.model_validate(settings).model_copy(update={"readable": readable})

    @property
    def _candidate_workspace(self) -> Path | None:
        cwd = None if self.new.task.workspace.source else self.candidate.cwd
        return self.project.root / cwd if cwd else None
