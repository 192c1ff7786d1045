"""Gives checks access to the workspace of a trial that runs in a container."""

import errno
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from dsh_assertions import CommandOutcome, CommandRequest, Trace, UnknownError
from dsh_assertions.workspace import TESTS, TRACE_VARIABLE, fill_variables

from ..errors import TrialError
from ..files.changes import Changes
from ..files.fixture import Fixture
from ..files.harborignore import without_ignored
from ..files.tree import Placement, walk
from ..hooks import HOOK_SECONDS, Hooks
from ..sandboxes.container.engine import CONTAINER
from ..sandboxes.container.sandbox import Container
from ..sandboxes.sandbox import Sandbox
from ..secrets.masking import Masker
from ..spec.candidate import Candidate
from ..spec.harbor import Step
from ..spec.task import Task, WorkspaceSpec
from .live import LiveWorkspace
from .shell_text import Program
from .variables import TaskVariables

_MOST_LINKS = 40
_TRACE_FOLDER = "/tmp/dsh-evals-check"


@dataclass
class ContainedWorkspace(LiveWorkspace):
    """Gives checks the files of a trial's container, and starts further containers for them."""

    sandbox: Container
    _staged: tuple[Candidate, Task] = field(init=False)
    _steps: list[Step] = field(default_factory=list)
    """The steps that have begun."""
    _tests_of_image: Path | None = None
    """A copy of the /tests that a Harbor task's image has. The task's tests are laid over it."""

    def stage(self, candidate: Candidate, task: Task) -> None:
        self._staged = candidate, task
        workspace = task.workspace.model_copy(update={"env": dict(self.variables.given)})
        super().stage(candidate, task.model_copy(update={"workspace": workspace}))
        if workspace.harbor:
            self._tests_of_image = self.sandbox.copy_of(TESTS)

    def begin_step(self, step: Step, hooks: Hooks) -> None:
        """Lay out the files of a Harbor task's step, and run its setup as the step's user."""
        sandbox = self.sandbox
        sandbox.user = step.user or sandbox.workspace.user or sandbox.image.user
        sandbox.replace_folders(step.folders, self.fixture)
        if step.source:
            sandbox.put(self.fixture(step.source).for_agent.placements())
        hooks.run("setup", step.setup, self.stop)
        self._steps.append(step)

    def record(self, masker: Masker) -> Changes:
        changes = super().record(masker) if self.sandbox.tracks_files else Changes(complete=False)
        changes.image, changes.unstored = self.sandbox.image.digest, self.sandbox.unstored_changes()
        if self._steps:
            changes.unstored = "its steps may have changed files outside the workdir"
        return changes

    def require_base_of(self, changes: Changes) -> None:
        if changes.image not in (self.sandbox.image.digest, self.sandbox.image.id):
            raise TrialError(CONTAINER, "its image has been built anew; run the case again")

    def paths(self) -> Collection[str]:
        self._require_tracking()
        return super().paths()

    def changed(self) -> Collection[str]:
        self._require_tracking()
        return super().changed()

    def locate(self, path: str) -> Path:
        """Return where a workspace path lies in this machine's copy of the container's workdir.

        Links are followed as the container would. Raises `OSError` for a link that leaves the
        workdir or loops, and `UnknownError` if no files are tracked.
        """
        self._require_tracking()
        workdir, links = self.sandbox.root, 0
        here, rest = workdir, list(Path(path).parts)
        while rest:
            here = Path(os.path.normpath(here / rest.pop(0)))
            copy = self.root / here.relative_to(workdir) if here.is_relative_to(workdir) else None
            if copy and copy.is_symlink():
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, "too many levels of links", path)
                here, rest = here.parent, [*copy.readlink().parts, *rest]
        if not here.is_relative_to(workdir):
            raise OSError(errno.EPERM, "a link that leaves the workspace is not followed", path)
        return self.root / here.relative_to(workdir)

    def run(self, request: CommandRequest) -> CommandOutcome:
        return self._unless_stopped(super().run(request))

    def run_in_container(
        self,
        command: str,
        *,
        seconds: float,
        user: str | None = None,
        env: Mapping[str, str] = {},
        tests: Sequence[Path] | None = None,
        removed: Sequence[str] = (),
    ) -> CommandOutcome:
        sandbox = self.sandbox
        self.time_limits.append(seconds)
        try:
            if tests is not None:
                sandbox.instance.replace(TESTS, self._files_of_tests(tests))
            for path in removed:
                sandbox.instance.remove_file(path)
        except TrialError as error:
            if error.code != CONTAINER or sandbox.instance.was_stopped_from_outside():
                raise
            return CommandOutcome(1, error.message)
        with sandbox.acting_as(user or sandbox.image.user, self._filled(env)):
            return self._unless_stopped(self._run_shell(command, {}, seconds))

    def _files_of_tests(self, folders: Sequence[Path]) -> Iterator[Placement]:
        if self._tests_of_image:
            yield from Fixture(self._tests_of_image, dict(walk(self._tests_of_image))).placements()
        for folder in folders:
            yield from without_ignored(self.fixture(folder)).placements()

    def left_running(self) -> bool:
        return self.sandbox.left_running()

    @contextmanager
    def untouched(self, *, solved: bool = False) -> Iterator["ContainedWorkspace"]:
        """Start a second container in which no agent has worked, and begin the same steps in it.

        With `solved`, the reference solution of each step runs there too.
        """
        candidate, task = self._staged
        with self._started(candidate, task, self.variables) as second:
            hooks = Hooks(second.sandbox, self.variables.for_hooks)
            hooks.run("setup", task.workspace.setup, self.stop)
            for step in self._steps:
                with suppress(TrialError):  # It may need the agent's work of earlier steps.
                    second.begin_step(step, hooks)
                if solved and (solution := step.solution):
                    second.sandbox.replace_folders({"/solution": solution.folder}, self.fixture)
                    with suppress(TrialError):  # As in Harbor, its exit code means nothing.
                        hooks.run("solution", solution.command, self.stop)
            yield second

    def another(self, workspace: WorkspaceSpec) -> AbstractContextManager["ContainedWorkspace"]:
        """Start a second container from `workspace`, without the agent's files or variables."""
        candidate, task = self._staged
        return self._started(
            candidate.model_copy(update={"cwd": None}),
            task.model_copy(update={"workspace": workspace}),
            replace(self.variables, given=self._filled(workspace.env)),
        )

    @contextmanager
    def _started(
        self, candidate: Candidate, task: Task, variables: TaskVariables
    ) -> Iterator["ContainedWorkspace"]:
        sandbox = Container(self.sandbox.site, self.sandbox.images)
        second = ContainedWorkspace(sandbox, variables, self.stop, self.fixture)
        second.time_limits = self.time_limits
        self.time_limits.append(HOOK_SECONDS * (1 + len(self._steps)))
        filled = task.workspace.model_copy(update={"env": dict(variables.given)})
        if file := sandbox.images.compose_file(filled):
            self.sandbox.instance.free_subnets(file.subnets)
        with sandbox:
            second.stage(candidate, task)
            yield second

    @contextmanager
    def _trace_file(self, trace: Trace) -> Iterator[Mapping[str, str]]:
        sandbox, variables = self.sandbox, {TRACE_VARIABLE: f"{_TRACE_FOLDER}/trace.json"}
        try:
            file = Placement("trace.json", "file", trace.as_json(), 0o644)
            sandbox.instance.replace(_TRACE_FOLDER, [file])
        except TrialError as error:
            if error.code != CONTAINER or sandbox.instance.was_stopped_from_outside():
                raise
            variables = {}  # The agent has broken the container, which the command will show.
        with sandbox.acting_as(sandbox.user, variables):
            yield {}

    def _unless_stopped(self, outcome: CommandOutcome) -> CommandOutcome:
        """Return a command's outcome, unless it failed because its container was stopped.

        Raises `UnknownError` if the container was stopped from outside.
        """
        if outcome.exit_code and self.sandbox.instance.was_stopped_from_outside():
            raise UnknownError("the container was stopped from outside")
        return outcome

    def _is_missing(self, program: Program) -> bool:
        """Return False: no program counts as missing, since the agent may have to install it."""
        return False

    def _require_tracking(self) -> None:
        if not self.sandbox.tracks_files:
            raise UnknownError("no files are tracked when the workdir is /; set `workdir`")

    def _filled(self, env: Mapping[str, str]) -> dict[str, str]:
        try:
            return fill_variables(env, self.variables.for_hooks)
        except KeyError as error:
            problem = f"the container needs the variable {error.args[0]}; set it in .env"
            raise TrialError("WORKSPACE", problem) from error


def workspace_in(
    sandbox: Sandbox,
    variables: TaskVariables,
    stop: threading.Event,
    fixture: Callable[[Path], Fixture],
) -> LiveWorkspace:
    """Return the kind of workspace that suits the sandbox."""
    if isinstance(sandbox, Container):
        return ContainedWorkspace(sandbox, variables, stop, fixture)
    return LiveWorkspace(sandbox, variables, stop, fixture)
