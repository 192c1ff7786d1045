"""Runs one slot on a worker, as a Ray actor, and calls that actor from the driver.

Ray logs the exceptions that an actor raises. The actor therefore masks its errors and returns them.
"""

import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from dsh_provider import Attempt, Lab, SetupError, Slot, StoppedError, TrialSpec
from dsh_provider.secrets.masking import Masker

from ..errors import RefusalError
from .connection import CANNOT_LOAD
from .executor import WorkerLostError
from .install import difference, installed
from .inventory import Relocation, path_in_copy
from .mirror import cleanup_if_killed, mirrors_folder, open_mirror
from .requirements import Requirements
from .work import SlotResources, Variables

_POLL_SECONDS = 3
# A slot whose number is taken on its worker must not pick that of a slot on another worker.
_SLOT_STEP = 1000
_T = TypeVar("_T")


@dataclass(frozen=True)
class RunSetup:
    """Holds what a worker needs to open a slot for a run. It has the driver's paths, and no key."""

    run: str
    requirements: Requirements
    chunks: Mapping[str, Any]
    """A reference into Ray's object store for each digest."""
    datasets: Path
    protected: list[Path]
    exam: list[Path]
    covered: list[Path]
    private: list[Path]
    inputs: list[Path]


class SlotActor:
    """Runs the trials of one slot on a worker, as a Ray actor.

    The driver calls it by `RemoteSlot`.
    """

    def __init__(self) -> None:
        self._stopping, self._aborting = threading.Event(), threading.Event()
        self._resources = ExitStack()
        self._masker = Masker(frozenset())
        # All work runs on one thread, since a jail ends with the thread that started it. Ray's
        # own threads block signals, and the agent's commands would inherit that.
        self._thread = ThreadPoolExecutor(
            1, "slot", signal.pthread_sigmask, (signal.SIG_SETMASK, [])
        )

    def arrive(self) -> tuple[str, dict[str, str]]:
        """Return the node's address and installed versions.

        Keep this method the same in every release, so that a mismatch can be reported.
        """
        return ray.util.get_node_ip_address(), installed()

    def open(self, number: int, setup: RunSetup, variables: Variables) -> Path | Exception:
        """Open a slot on this worker, and return the folder with its copy of the driver's files.

        That folder stands for the driver's `/`. An error is masked and returned, not raised.
        """
        self._masker = Masker(variables.keys)
        return self._on_slot_thread(lambda: self._open(number, setup, variables))

    def run(self, spec: TrialSpec) -> Attempt | Exception:
        return self._on_slot_thread(lambda: self._slot.run_spec(spec))

    def held_seconds(self) -> float | None:
        return self._slot.lab.gateway.held_seconds

    def stop(self, abort: bool) -> None:
        self._stopping.set()
        if abort:
            self._aborting.set()

    def close(self) -> Exception | None:
        return self._on_slot_thread(self._resources.close)

    def _on_slot_thread(self, work: Callable[[], _T]) -> _T | Exception:
        try:
            return self._thread.submit(work).result()
        except StoppedError:
            return StoppedError()
        except (SetupError, RefusalError) as error:
            return RefusalError(self._masker.text(str(error)))
        except Exception as error:
            return RefusalError(f"has failed: {self._masker.text(repr(error))}")

    def _open(self, number: int, setup: RunSetup, variables: Variables) -> Path:
        if unmet := setup.requirements.unmet():
            raise RefusalError(unmet)
        enter = self._resources.enter_context
        enter(cleanup_if_killed())
        root = enter(open_mirror(setup.run, setup.chunks, lambda d: ray.get(setup.chunks[d])))

        def with_mirrored(paths: list[Path]) -> list[Path]:
            """Return the driver's paths, followed by their places in this worker's copy.

            The originals stay, since the worker may share the driver's disk.
            """
            return [*paths, *(path_in_copy(root, path) for path in paths)]

        lab = Lab(
            variables.over(os.environ),
            protected=with_mirrored(setup.protected),
            exam=[*with_mirrored(setup.exam), *_ray_access_paths()],
            covered=[mirrors_folder(), *with_mirrored(setup.covered)],
            private=with_mirrored(setup.private),
            keys=variables.keys,
            shared={
                "DSH_EVALS_RUN": setup.run,
                "DSH_EVALS_DATASETS": str(path_in_copy(root, setup.datasets)),
            },
        )
        lab.stopping, lab.aborting = self._stopping, self._aborting
        lab.loopback_lock = root.with_name(lab.loopback_lock.name)  # For all slots of this node.
        lab.exam.add_inputs(with_mirrored(setup.inputs))
        self._slot = enter(Slot(enter(lab), number, step=_SLOT_STEP))
        return root


def _ray_access_paths() -> list[Path]:
    """Return the paths of Ray's sockets and tokens, which the jail must hide.

    With them, an agent could run a task outside the jail.
    """
    context = ray.get_runtime_context()
    token = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    session = Path(context.get_temp_dir(), context.get_session_name())
    return [session, Path(token), Path("/var/run/secrets")]  # The last is Kubernetes' place.


_ACTOR: Any = ray.remote(SlotActor)


@dataclass(eq=False, repr=False)
class RemoteSlot:
    """Implements `Worker` on the driver, by forwarding each call to a `SlotActor`."""

    resources: SlotResources
    setup: RunSetup
    variables: Variables
    relocation: Relocation
    unsent_keys: Masker
    """Masks the keys that workers do not get. An agent may find them on a shared disk."""
    number: int
    held_seconds: float | None = None
    _name: str = "a worker"

    def __post_init__(self) -> None:
        # The second thread receives `stop` and `held_seconds` while a trial runs.
        self._actor = _ACTOR.options(max_concurrency=2, **self.resources.request).remote()

    def wait_until_placed(self) -> None:
        address, install = self._result(self._actor.arrive.remote())
        self._name = f"the worker {address}"
        if problem := difference(install):
            raise RefusalError(f"{self._name} {problem}")

    def open(self) -> None:
        call = self._actor.open.remote(self.number, self.setup, self.variables)
        self._root: Path = self._result(call)

    def run(self, spec: TrialSpec) -> Attempt:
        running = self._actor.run.remote(self.relocation.spec(spec, self._root))
        try:
            while not ray.wait([running], timeout=_POLL_SECONDS)[0]:
                self.held_seconds = self._result(self._actor.held_seconds.remote())
        finally:
            self.held_seconds = None
        attempt: Attempt = self._result(running)
        masker = self.unsent_keys
        recording, replay = attempt.recording, attempt.replay
        if masker.keys and masker.holds_key(attempt.model_dump_json().encode()):
            attempt = Attempt.model_validate(masker.verbatim(attempt.model_dump(mode="json")))
            if attempt.replay and replay:
                attempt.replay.refused = replay.refused
        is_safe = recording and not masker.holds_key(recording.model_dump_json().encode())
        attempt.recording = recording if is_safe else None
        return attempt

    def stop(self, *, abort: bool) -> None:
        self._actor.stop.remote(abort)

    def close(self) -> None:
        self._result(self._actor.close.remote())

    def kill(self) -> None:
        ray.kill(self._actor)

    def _result(self, call: Any) -> Any:
        """Wait for a call to the Ray actor, and return its result or raise the error it returned.

        Raises `WorkerLostError` if the worker was lost, and `RefusalError` if it cannot load
        dsh-evals.
        """
        try:
            answer = ray.get(call)
        except RayError as error:
            never_began = isinstance(error, RayActorError) and error.actor_init_failed
            if never_began or isinstance(error, RayTaskError):
                raise RefusalError(f"{self._name} {CANNOT_LOAD}") from error
            raise WorkerLostError(f"{self._name} was lost ({type(error).__name__})") from error
        if isinstance(answer, RefusalError):
            raise RefusalError(f"{self._name}: {answer}")
        if isinstance(answer, Exception):
            raise answer
        return answer
