"""Defines `Lab`, which holds the objects that the slots of one run share."""

import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from .cache import lab_folders, labs_folder
from .dsh.agent import Agent
from .dsh.home import find_home, private_parts
from .dsh.launcher import Launcher
from .dsh.skills import exams_of_skills
from .errors import SetupError, TrialError
from .files.fixture import Fixture, Fixtures
from .files.tree import remove
from .gateway import Gateway
from .sandboxes.container.notes import remove_containers_of
from .sandboxes.exam import Exam
from .sandboxes.processes import end_all
from .secrets.environment import KEY_VARIABLES, real_keys, without_keys
from .secrets.masking import Masker
from .secrets.trial_variables import given_variables, values_to_mask, without_plain_words
from .spec.candidate import Candidate, EvalData
from .spec.task import Task
from .spec.trial import AgentSpec
from .workspace.variables import TaskVariables

if TYPE_CHECKING:  # This imports the SDK.
    from .dsh.launch import Launch


class Lab:
    """Creates the objects that the slots of a run share, and cleans up after the slots.

    Each job has its own class: `LabFolder`, `Keyring`, `Exam`, `Fixtures`, `Launcher` and
    `Gateway`. Use a lab as a context manager. Leaving it ends the slots' processes and deletes
    their folders.

    `variables` are the user's environment. `shared` are further variables for the runtime and for
    commands. `keys` are masked in everything that a slot returns. `protected`, `exam` and `covered`
    are the paths to keep from the agent. They become the three arguments of `Exam`.
    `private` paths are hidden too, and are left out of the copies of workspaces.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        *,
        protected: Iterable[Path | str] = (),
        exam: Iterable[Path | str] = (),
        covered: Iterable[Path | str] = (),
        private: Iterable[Path | str] = (),
        keys: Iterable[str] = (),
        shared: Mapping[str, str] | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.started = time.time()
        self.folder = labs_folder() / self.id
        self.variables, self._given_shared = dict(variables), dict(shared or {})
        self.shared = {"DSH_EVALS_RUN": self.id, "DSH_EVALS_PYTHON": sys.executable}
        self.shared |= self._given_shared
        self.stopping = threading.Event()
        """Set this to abandon the running trials. Their `teardown` still runs."""
        self.aborting = threading.Event()
        """Set this as well to abandon `teardown`."""
        self.loopback_lock = self.folder / "loopback.lock"
        """Labs that share this file wait for each other's trials that must run alone."""
        self.exam = Exam(protected, [*exam, self.folder.parent], covered)
        self.exam.add_private(list(private))
        self._hide_home(find_home(None, variables))
        self.gateway = Gateway()
        self.checked_runtimes: set[tuple[str, ...]] = set()
        """The commands of the runtimes that have passed the contract check."""
        self._keyring = Keyring(variables, keys)
        self._admitted: set[Agent] = set()
        self._fixtures = Fixtures(self.exam.protected, lambda: self.exam.private)
        self._launcher = Launcher(self.folder, self.variables, self.shared)
        self._locked_folder = LabFolder(self.folder)

    def __enter__(self) -> "Lab":
        self._locked_folder.claim()
        return self

    def __exit__(self, *_: object) -> None:
        with self.gateway:
            self._locked_folder.clean_up()

    def arguments(self) -> dict[str, Any]:
        """Return plain data from which `Lab(**arguments)` makes an equal lab in another process.

        The data includes the keys.
        """
        return {
            "variables": dict(self.variables),
            "protected": [str(path) for path in self.exam.protected],
            "exam": sorted(map(str, self.exam.paths)),
            "covered": sorted(map(str, self.exam.covered)),
            "private": sorted(map(str, self.exam.private)),
            "keys": sorted(self.keys),
            "shared": dict(self._given_shared),
        }

    @property
    def is_exposed(self) -> bool:
        """Whether the lab lies in the temporary folder, where agents can write to other slots."""
        return self.folder.is_relative_to(Path(tempfile.gettempdir()).resolve())

    @property
    def keys(self) -> frozenset[str]:
        return self._keyring.keys

    def masker(self, eval_data: EvalData | None = None) -> Masker:
        """Return a masker for the lab's keys, and for the further secrets in `eval_data`."""
        return self._keyring.masker(eval_data or EvalData())

    def mask(self, values: frozenset[str]) -> None:
        """Mask further values in the lab's results from now on.

        Unlike keys, they are not taken out of the environment variables.
        """
        self._keyring.mask(values)

    def admit(self, agent: Agent) -> None:
        """Register an agent's secrets with the lab, which masks and hides them from now on.

        Its keys and its secret `env` values are masked. Trials cannot see its keys, its DSH home's
        credentials and sessions, or the `evals` of its skills.
        """
        self._hide_home(agent.home)
        self._keyring.add(agent.keys)
        for env in agent.candidate.envs:
            self.mask(values_to_mask(env, self.variables))
        if agent not in self._admitted:
            self._keyring.mask_written(without_plain_words(agent.candidate.written_secrets))
            self.exam.add_inputs(exams_of_skills(agent))
            self._admitted.add(agent)

    def fixture(self, root: Path, digest: str | None = None) -> Fixture:
        """Return the fixture of the folder `root`, or any loaded fixture that has this `digest`.

        Raises `SetupError` for a folder that is missing or too large. With a `digest`, it raises
        `TrialError` instead, also if the folder has changed.
        """
        return self._fixtures.find(root, digest) if digest else self._fixtures.load(root)

    def variables_for(self, candidate: Candidate, task: Task) -> TaskVariables:
        """Return the variables of the task's hooks and commands, and mask the values of `env`."""
        for env in (candidate.env, *task.workspace.envs):
            self.mask(values_to_mask(env, self.variables))
        datasets = self.shared.get("DSH_EVALS_DATASETS")
        return TaskVariables.of(candidate, task, self._keyring.variables_without_keys, datasets)

    def agent(self, spec: AgentSpec) -> Agent:
        """Make an agent from `spec` and this lab's keys. Raises `SetupError` if one is missing."""
        return self._launcher.agent(spec, self.keys)

    def launch(self, agent: Agent, patches: tuple[Path, ...] = ()) -> "Launch":
        """Return how to start the agent's runtime, and mask the agent's secrets from now on.

        Raises `SetupError` if the runtime could not start.
        """
        self.admit(agent)
        given = given_variables(agent.candidate.env, self._keyring.variables_without_keys)
        return self._launcher.plan(agent, self.keys, patches, given=given)

    def launch_for(self, agent: Agent, task: Task) -> "Launch":
        """Return how to start the agent's runtime with a task's patches, servers and container.

        The agent's secrets are masked from now on.
        """
        self.admit(agent)
        return self._launcher.plan_for(agent, self.keys, task, self._keyring.variables_without_keys)

    def _hide_home(self, home: Path | None) -> None:
        self.exam.add_private(private_parts(home) if home else [])


class Keyring:
    """Collects the keys that a lab knows, to mask them and to keep them from commands."""

    def __init__(self, variables: Mapping[str, str], keys: Iterable[str]) -> None:
        self.keys = real_keys([*keys, *(variables.get(name, "") for name in KEY_VARIABLES)])
        self.variables_without_keys = without_keys(variables, self.keys)
        self._given: frozenset[str] = frozenset()
        self._written: frozenset[str] = frozenset()
        self._maskers = lru_cache(Masker)
        self._lock = threading.Lock()

    def add(self, keys: frozenset[str]) -> None:
        with self._lock:
            if not keys <= self.keys:
                self.keys |= keys
                self.variables_without_keys = without_keys(self.variables_without_keys, self.keys)

    def mask(self, values: frozenset[str]) -> None:
        with self._lock:
            self._given |= values

    def mask_written(self, values: frozenset[str]) -> None:
        """Mask secrets that a candidate's file holds, except in answers.

        A regrade does not know them, so it could not match an assertion to a masked answer.
        """
        with self._lock:
            self._written |= values

    def masker(self, eval_data: EvalData) -> Masker:
        names, paths = eval_data.additional_secret_keys, eval_data.additional_secret_paths
        return self._maskers(self.keys | self._given, tuple(names), tuple(paths), self._written)


class LabFolder:
    """Locks a lab's folder while it is in use, so that the next lab can tell if it was killed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._in_use = FileLock(path.with_suffix(".lock"), thread_local=False)

    def claim(self) -> None:
        """Create and lock the lab's folder, and clean up after labs that were killed.

        Raises `SetupError` if the folder cannot be made.
        """
        try:
            self._in_use.acquire()
            self._path.mkdir(mode=0o700, parents=True)
        except OSError as error:
            hint = "set DSH_EVALS_CACHE to a folder you can write to"
            raise SetupError(f"cannot use {self._path}: {error.strerror}; {hint}") from error
        clean_up_killed_labs(self._path)

    def clean_up(self) -> None:
        """Remove the lab's processes, containers and files, unless another process has the lock."""
        try:
            with self._in_use.acquire(blocking=False):
                end_all(f"{self._path.name}/")
                remove_containers_of(self._path)
                remove(self._path)
            Path(self._in_use.lock_file).unlink(missing_ok=True)
        except (Timeout, OSError, TrialError):
            pass
        self._in_use.release(force=True)


def clean_up_killed_labs(own: Path | None = None) -> None:
    """Clean up every lab whose folder is not locked, except the caller's `own` folder."""
    for folder in lab_folders():
        if folder != own:
            LabFolder(folder).clean_up()
