"""Runs one trial: stage, setup, converse, list the changed files, check and teardown.

Each step returns its result, with its error if it had one. No step changes the result of another.
The attempt gets the first error, unless a full disk or a damaged container is the agent's fault
and explains that error.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dsh_assertions import Check, HarborReward, ModelError, Rule, Trace, Verdict
from dsh_assertions.peeking import check_peeking

from .attempt import Attempt
from .checking import evaluate, verdict_or_undecided
from .clock import Clock, switch
from .cut_short import peeks, verdict_so_far
from .deadline import in_time
from .dsh.agent import Agent
from .dsh.warm import ConversationResult, WarmRuntime
from .errors import CRASH, SetupError, catch, error_of
from .files.changes import Changes
from .harbor.steps import HarborSteps
from .hints import evidence_texts, path_hints, variable_hints
from .hooks import Hooks
from .lab import Lab
from .redaction import redact, statuses_only
from .replay.tries import Tries
from .sandboxes.container.sandbox import Container
from .sandboxes.sandbox import Sandbox
from .secrets.trial_variables import values_to_mask
from .spec.trial import TrialSpec
from .turn_files import TurnFiles
from .users import user_for
from .users.user import User, UserResult
from .workspace.contained import ContainedWorkspace, workspace_in
from .workspace.file_edits import FileEditor
from .workspace.variables import TaskVariables


def run_trial(
    spec: TrialSpec, agent: Agent, sandbox: Sandbox, runtime: WarmRuntime, lab: Lab
) -> Attempt:
    """Run the trial, try it once more if the runtime crashed, and return the masked attempt.

    `agent` is the spec's agent with its keys. Raises `StoppedError` when the lab is told to stop,
    and `SetupError` when no such trial could run. Any other problem is the attempt's `error`.
    """
    with Clock("setUp") as clock:
        attempt = _run_and_mask(spec, agent, sandbox, runtime, lab)
    attempt.phases = lab.masker().verbatim(clock.read())
    return attempt


def _run_and_mask(
    spec: TrialSpec, agent: Agent, sandbox: Sandbox, runtime: WarmRuntime, lab: Lab
) -> Attempt:
    """Run a trial, once more after a crash, and return the last try's masked attempt.

    The attempt holds its recording and its replay report. The lab first learns the trial's secrets,
    and the checks' inputs to hide. A trial that has already failed, or whose changes cannot be
    undone, gets no second try.
    """
    checks, eval_data, stop = spec.checks, agent.candidate.eval_data, lab.stopping
    lab.admit(agent)
    variables = lab.variables_for(agent.candidate, spec.task)
    lab.exam.add_inputs(_inputs_of(checks))
    for reward in (check for check in checks if isinstance(check, HarborReward)):
        lab.mask(values_to_mask(reward.env, lab.variables))
    wait = agent.candidate.model.rate_limit_seconds
    user = user_for(spec.task, lab.variables, lab.gateway, wait, lab.masker(), stop)

    tries = Tries(spec, lab.masker(eval_data), lab.started, _paths(spec, runtime, lab))

    def try_once() -> Attempt:
        player = tries.new_player()
        runtime.replayer = player.replayer("agent")
        user.use(player.replayer("user"))
        return _Try(spec, agent, sandbox, runtime, user, variables, lab).run()

    attempt = try_once()
    if (crash := attempt.error) and crash.code == CRASH and not _has_failed(attempt, checks):
        if sandbox.rebuildable or not _may_have_changed_files(attempt):
            spent = attempt.trace.counted_usage if attempt.trace else None
            attempt = try_once()
            attempt.retried, attempt.retried_usage = crash.message, spent
        else:
            crash.message += " (not tried again, since what it changed cannot be undone)"

    masker = lab.masker(eval_data)

    def mask() -> Attempt:
        kept = redact(attempt, checks, masker, eval_data, whole_trace=spec.whole_trace)
        kept.recording = tries.recording(attempt)
        return kept

    masked, error = catch(lambda: in_time("masking", stop, mask))
    masked = masked or statuses_only(attempt, error, masker)
    masked.replay = tries.report()
    return masked


def _paths(spec: TrialSpec, runtime: WarmRuntime, lab: Lab) -> dict[str, Path]:
    """Return the folders whose paths differ in each run, by name. A container has none."""
    paths = {"slot": runtime.slot_folder, "lab": lab.folder, "python": Path(sys.prefix)}
    paths |= {"project": spec.project} if spec.project else {}
    return {} if spec.task.workspace.in_container else paths


@dataclass(frozen=True)
class _ContainerState:
    """What had happened to the container when the agent's turn ended, before any check ran."""

    out_of_memory: bool = False
    runtime_ended_inside: bool = False
    """Whether the runtime died or got a signal, from a cause inside the container."""
    error: ModelError | None = None
    """An error that explains the runtime's own, such as too little memory for DSH itself."""


@dataclass(frozen=True)
class _FilesLeft:
    """The agent's file changes, and any problem with listing them or with the disk."""

    changes: Changes | None = None
    warnings: Sequence[str] = ()
    listing_error: ModelError | None = None
    """Why the files could not be listed. Checks that need no files can still run."""
    disk_guard: Rule | None = None
    """The failed guard, if the agent filled the disk."""
    disk_error: ModelError | None = None
    """The error, if something else filled the disk."""


@dataclass(frozen=True)
class _Checked:
    """The result of evaluating the guards and the checks."""

    guards: Sequence[Rule] = ()
    verdicts: Sequence[Verdict] = ()
    warnings: Sequence[str] = ()
    failed_in_turns: dict[str, Verdict] = field(default_factory=dict)


@dataclass(frozen=True)
class _Work:
    """The results from `setup` to the checks. A step that did not run has an empty result."""

    error: ModelError | None
    """The first error of these steps."""
    workspace: str | None = None
    conversation: ConversationResult = field(default_factory=ConversationResult)
    container: _ContainerState = field(default_factory=_ContainerState)
    user: UserResult = field(default_factory=UserResult)
    files: _FilesLeft = field(default_factory=_FilesLeft)
    checked: _Checked = field(default_factory=_Checked)

    @property
    def guards(self) -> list[Rule]:
        disk = [self.files.disk_guard] if self.files.disk_guard else []
        return [*self.conversation.guards, *self.user.guards, *disk, *self.checked.guards]


@dataclass
class _Try:
    """Runs the steps of a trial once."""

    _spec: TrialSpec
    _agent: Agent
    _sandbox: Sandbox
    _runtime: WarmRuntime
    _user: User
    _variables: TaskVariables
    _lab: Lab

    def __post_init__(self) -> None:
        spec, agent, sandbox, lab = self._spec, self._agent, self._sandbox, self._lab
        self._task, self._checks, self._stop = spec.task, spec.checks, lab.stopping
        variables = self._variables
        self._masker = lab.masker(agent.candidate.eval_data)
        self._hooks = Hooks(sandbox, variables.for_hooks)
        self._workspace = workspace_in(
            sandbox, variables, self._stop, lambda root: lab.fixture(root, spec.digests.get(root))
        )
        self._turns = TurnFiles(spec.task, spec.checks, self._workspace, self._masker)
        self._editor = FileEditor(spec.task.edits, self._workspace)
        self._user.turn_ended = self._turn_ended
        self._harbor: HarborSteps | None = None
        harbor, workspace = spec.task.workspace.harbor, self._workspace
        if harbor and isinstance(workspace, ContainedWorkspace):
            self._harbor = HarborSteps(
                spec.task, harbor, spec.checks, workspace, self._hooks, self._turn_ended
            )
            self._user = self._harbor if harbor.steps else self._user

    def _turn_ended(self, trace: Trace) -> None:
        self._editor.turn_ended(trace)
        self._turns.turn_ended(trace)

    def run(self) -> Attempt:
        switch("setUp")
        try:
            if stage_error := error_of(self._stage):
                return Attempt(error=stage_error)
            try:
                work = self._work()
            finally:
                switch("cleanUp")
                teardown_error = error_of(self._tear_down)
            damage, damage_error = catch(lambda: _find_damage(self._sandbox, work, teardown_error))
        finally:
            release_error = error_of(self._release)
        return self._attempt(work, damage, teardown_error or damage_error or release_error)

    def _stage(self) -> None:
        """Prepare the sandbox and the agent's launch, and lay out the task's files.

        Raises `SetupError` if the task cannot run in this sandbox.
        """
        candidate, task = self._agent.candidate, self._task
        if refusal := self._sandbox.refusal(candidate, task, self._checks):
            raise SetupError(f"the task {refusal}")
        self._runtime.prepare(self._lab.launch_for(self._agent, task), self._sandbox)
        in_time("laying out the files", self._stop, lambda: self._workspace.stage(candidate, task))

    def _work(self) -> _Work:
        """Run `setup`, let the agent work, list its changes, and check its work.

        Return the results of those steps, with their first error.
        """
        if setup_error := error_of(self._set_up):
            return _Work(setup_error)
        switch("startUp")
        conversation = self._runtime.converse(self._task, self._user)
        switch("checks")
        trace = conversation.trace
        container, container_error = catch(
            lambda: _state_after_turn(self._sandbox, trace, conversation.error)
        )
        container = container or _ContainerState(error=conversation.error or container_error)
        user = self._user.result()
        if trace:
            self._editor.turn_ended(trace)
        files = self._list_changes(trace)
        # The runtime's own files lie on the same disk, so a full disk explains any error of it.
        turn_error = None if files.disk_guard else container.error or conversation.error
        error = turn_error or files.disk_error or self._editor.error
        # As under Harbor, an agent that has ended its own runtime still gets its reward.
        is_its_doing = _acted(trace) and (container.out_of_memory or container.runtime_ended_inside)
        is_graded = not error or (self._harbor and is_its_doing)
        check = self._check if is_graded else self._check_after_error
        checked, check_error = catch(lambda: check(trace, files) if trace else None)
        error = error or files.listing_error or check_error
        root = str(self._sandbox.root)
        return _Work(error, root, conversation, container, user, files, checked or _Checked())

    def _set_up(self) -> None:
        self._hooks.run("setup", self._task.workspace.setup, self._stop)
        in_time("listing the files", self._stop, lambda: self._workspace.note_start(self._checks))
        if self._harbor:
            self._harbor.begin()

    def _list_changes(self, trace: Trace | None) -> _FilesLeft:
        """List the agent's file changes, and find out whether the disk is full.

        Problems are returned in the result, since an unreadable file must not prevent a verdict.
        """
        workspace, stop = self._workspace, self._stop
        if error := error_of(
            lambda: in_time("listing the agent's files", stop, workspace.note_end)
        ):
            return _FilesLeft(listing_error=error)
        changes, error = catch(
            lambda: in_time("comparing the files", stop, lambda: workspace.record(self._masker))
        )
        disk_guard, disk_error = catch(lambda: workspace.full_disk(agent_acted=_acted(trace)))
        return _FilesLeft(
            changes=changes or Changes(complete=False),
            warnings=[f"its file changes are not stored: {error.message}"] if error else [],
            disk_guard=disk_guard,
            disk_error=disk_error,
        )

    def _check(self, trace: Trace, files: _FilesLeft) -> _Checked:
        peeking = self._check_peeking(trace)
        guards = [*self._workspace.guards(), *peeking.rules]
        workspace = None if files.listing_error else self._workspace
        if self._harbor:
            verdicts = self._harbor.evaluate(trace, has_files=workspace is not None)
        else:
            verdicts = evaluate(self._checks, trace, workspace, self._stop)
        return _Checked(guards, self._turns.with_earlier_turns(verdicts), peeking.warnings)

    def _check_after_error(self, trace: Trace, files: _FilesLeft) -> _Checked:
        """Find the failures that an error does not undo: peeking, and files of earlier turns."""
        peeking = self._check_peeking(trace)
        # A disk that something else filled may have kept the agent from writing its files.
        failed = self._turns.failed() | (self._harbor.failed() if self._harbor else {})
        failed_in_turns = {} if files.disk_error else failed
        guards = [rule for rule in peeking.rules if rule.passed is False]
        return _Checked(guards, warnings=peeking.warnings, failed_in_turns=failed_in_turns)

    def _check_peeking(self, trace: Trace) -> Verdict:
        checks, root = self._checks, self._sandbox.root
        level = self._sandbox.level(self._agent.candidate)

        def check() -> Verdict:
            # In a container, no path names a file of this machine.
            exam = self._lab.exam
            places = [] if level == "container" else exam.off_limits(_inputs_of(checks), root)
            shown = [*self._agent.candidate.readable, *self._task.workspace.readable]
            return check_peeking(trace, places, root, jailed=level == "jail", readable=shown)

        return verdict_or_undecided("peeked", check, self._stop)

    def _tear_down(self) -> None:
        self._hooks.run("teardown", self._task.workspace.teardown, self._lab.aborting)

    def _release(self) -> None:
        with self._sandbox:
            self._runtime.end_trial()

    def _attempt(self, work: _Work, damage: Rule | None, late_error: ModelError | None) -> Attempt:
        """Combine the results of a trial's steps into an attempt, with their first error.

        But an agent that damaged its container fails, and the error is then only a warning. Checks
        that have not run then run on the trace alone.
        """
        conversation, trace = work.conversation, work.conversation.trace
        error, verdicts = work.error or late_error, list(work.checked.verdicts)
        warnings = [*conversation.warnings, *work.user.warnings, *work.files.warnings]
        warnings += work.checked.warnings
        if damage and trace:
            warnings += [f"{error.code}: {error.message}"] if error else []
            verdicts = verdicts or evaluate(self._checks, trace, None, self._stop)
        judged = bool(damage) or not error
        return Attempt(
            trace=trace,
            error=None if judged else error,
            verdicts=verdicts if judged else [],
            verdicts_before_error=None if judged else verdicts or None,
            failed_in_turns=work.checked.failed_in_turns,
            guards=[*work.guards, *([damage] if damage else [])],
            changes=work.files.changes,
            turn_changes=self._turns.changes,
            user=work.user.report,
            hooks=self._hooks.runs,
            warnings=warnings,
            hints=self._hints(conversation, verdicts),
            seconds=conversation.seconds,
            waited_seconds=round(conversation.waited_seconds + work.user.waited_seconds, 3),
            workspace=work.workspace,
            raw_events=conversation.raw_events,
        )

    def _hints(self, conversation: ConversationResult, verdicts: Sequence[Verdict]) -> list[str]:
        texts = list(evidence_texts(conversation.trace, self._checks, verdicts))
        texts += [conversation.error.message] if conversation.error else []  # A plugin's, perhaps.
        paths = path_hints(texts, self._variables.for_hooks.get("HOME"), self._sandbox.hides)
        return [*variable_hints(texts, self._variables.withheld), *paths]


def _inputs_of(checks: Sequence[Check]) -> set[Path]:
    return {path for check in checks for path in check.inputs().paths}


def _has_failed(attempt: Attempt, checks: Sequence[Check]) -> bool:
    """Return whether an attempt that ended in an error had already peeked or failed a check."""
    return bool(peeks(attempt)) or any(verdict_so_far(check, attempt) for check in checks)


def _may_have_changed_files(attempt: Attempt) -> bool:
    return attempt.changes != Changes() if attempt.changes else attempt.trace is not None


def _state_after_turn(
    sandbox: Sandbox, trace: Trace | None, error: ModelError | None
) -> _ContainerState:
    """Return whether the container ran out of memory or lost its runtime in the agent's turn.

    If memory ran out before the agent's first call, return an error in place of that.
    """
    if not (isinstance(sandbox, Container) and (monitor := sandbox.monitor)):
        return _ContainerState()
    crashed = bool(error and error.code == CRASH) and not monitor.client_was_killed
    # A runtime that gets a signal shuts down in order, which shows as some other error.
    ended_inside = crashed or bool(error and monitor.runtime_was_signalled())
    out_of_memory = monitor.ran_out_of_memory()
    if out_of_memory and not _acted(trace):
        megabytes = sandbox.workspace.memory_mb
        message = f"DSH ran out of the {megabytes} MB before its first call; raise `memoryMb`"
        return _ContainerState(error=ModelError(code="MEMORY", message=message))
    return _ContainerState(out_of_memory, ended_inside)


def _find_damage(sandbox: Sandbox, work: _Work, teardown_error: ModelError | None) -> Rule | None:
    """Return the guard that the agent failed by damaging its container, or None.

    This keeps an agent from turning its fail into an error.
    """
    trace, state = work.conversation.trace, work.container
    if not (isinstance(sandbox, Container) and (monitor := sandbox.monitor) and _acted(trace)):
        return None
    megabytes = sandbox.workspace.memory_mb
    out_of_memory = _failed("memory", f"ran out of its {megabytes} MB (workspace.memoryMb)")
    if state.out_of_memory:
        return out_of_memory
    if monitor.copy_error and monitor.can_run_commands():
        return _failed("workspace", f"left files that cannot be copied: {monitor.copy_error}")
    guards = [] if sandbox.workspace.harbor else work.guards  # No limit fails a Harbor task.
    undecided = Attempt(guards=guards, verdicts=list(work.checked.verdicts)).undecided
    if not (work.error or teardown_error or undecided):  # Nothing went wrong.
        return None
    if monitor.can_run_commands():
        died = "its runtime died, in a container where nothing else could end it"
        return _failed("runtime", died) if state.runtime_ended_inside else None
    if megabytes and sandbox.instance.state().get("OOMKilled"):
        return out_of_memory
    if sandbox.instance.was_stopped_from_outside():
        return None
    return _failed("container", "left its container unable to run a command")


def _acted(trace: Trace | None) -> bool:
    return bool(trace and trace.calls())


def _failed(limit: str, reason: str) -> Rule:
    return Rule(metric=f"dsh.limits.{limit}", passed=False, reason=reason)
