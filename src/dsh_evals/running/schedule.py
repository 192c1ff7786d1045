"""Hands out trials to slots, and decides when to hand out no more."""

import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from dsh_provider import Agent, TrialSpec, sandbox_for

from ..store import TrialKey, TrialRecord
from .plan import PlannedCase

_FIRST_FEW = 3
_LAST_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class PlannedTrial:
    case: PlannedCase
    label: str
    agent: Agent
    repeat: int

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case.info.id, self.label, self.repeat)

    @property
    def runtime(self) -> Hashable:
        """Equal for trials that can share a warm runtime."""
        return self.agent, self.case.task.patches, self.case.task.user is None

    @cached_property
    def serial(self) -> bool:
        return self.case.task.serial or sandbox_for(self.agent.candidate, self.case.task).serial

    @property
    def spec(self) -> TrialSpec:
        case = self.case
        return TrialSpec(
            agent=self.agent.spec,
            task=case.task,
            checks=case.checks,
            digests=case.digests,
            whole_trace=True,
        )


def interleave(
    cases: Sequence[PlannedCase], agents: Mapping[str, Agent], repeats: int
) -> list[PlannedTrial]:
    """Every case once before any twice. Candidates take turns, and take turns to go first."""
    trials, labels = [], list(agents)
    for repeat in range(repeats):
        for index, case in enumerate(cases):
            takers = labels if case.info.candidates is None else case.info.candidates
            for label in takers[:: -1 if (repeat * len(cases) + index) % 2 else 1]:
                trials.append(PlannedTrial(case, label, agents[label], repeat))
    return trials


class Schedule:
    def __init__(
        self,
        trials: Sequence[PlannedTrial],
        jobs: int,
        max_cost: float | None = None,
        spent: float = 0,
        known_errors: Collection[TrialKey] = (),
    ) -> None:
        """`known_errors` may end in error again without stopping the run."""
        self.total = len(trials)
        parallel = sum(not trial.serial for trial in trials)
        self.slots = min(jobs, len(trials), parallel + 1)
        self.one_of_the_last = next(iter(trials[-_LAST_ROUNDS * self.slots :]), None)
        self.stopped_because: str | None = None
        self._pending = list(trials)
        self._serial_running = False
        self._changed = threading.Condition()
        self._max_cost, self._spent = max_cost, spent
        self._first_errors: dict[PlannedTrial, Hashable] = {}
        self._first: dict[Agent, list[PlannedTrial]] = {}
        for trial in trials:
            first = self._first.setdefault(trial.agent, [])
            first += [trial] if len(first) < _FIRST_FEW and trial.key not in known_errors else []
        self._check_cost()

    def take(self, warm: Hashable) -> PlannedTrial | None:
        """The next trial for a slot whose runtime is `warm`, or None when there are no more."""
        with self._changed:
            while self._pending:
                free = (t for t in self._pending if not (t.serial and self._serial_running))
                # Looking only a little ahead saves restarts, yet lets no candidate run ahead.
                if near := list(islice(free, 2 * self.slots - 1)):
                    trial = next((t for t in near if t.runtime == warm), near[0])
                    self._pending.remove(trial)
                    self._serial_running |= trial.serial
                    return trial
                self._changed.wait()
        return None

    def finish(self, trial: PlannedTrial, record: TrialRecord) -> None:
        with self._changed:
            self._serial_running &= not trial.serial
            self._spent += record.cost or 0
            if self._max_cost and record.cost is None and record.attempt.answer:
                self.stop("the endpoint reports no token counts, so --max-cost cannot be kept")
            self._check_cost()
            self._check_first_errors(trial, record)
            self._changed.notify_all()

    def stop(self, because: str, *, regardless: bool = False) -> None:
        """The reason is kept if it cost a trial, or `regardless` of that."""
        with self._changed:
            if self._pending or (regardless and not self.stopped_because):
                self.stopped_because = because
                self._pending.clear()
            self._changed.notify_all()

    @property
    def is_spent(self) -> bool:
        return self._max_cost is not None and self._spent >= self._max_cost

    def _check_cost(self) -> None:
        if self.is_spent:
            self.stop(f"the cost, {self._spent:.4g}, reached --max-cost {self._max_cost:g}")

    def _check_first_errors(self, trial: PlannedTrial, record: TrialRecord) -> None:
        first, error = self._first[trial.agent], record.attempt.error
        if error is None or trial not in first:
            return
        # A hook that fails is the same error only if it is the same hook in other cases too.
        hook = error.code in ("SETUP", "TEARDOWN")
        self._first_errors[trial] = (
            error.code,
            hook and trial.case.task.workspace.model_dump_json(),
        )
        same = len({self._first_errors.get(each) for each in first}) == 1
        if (
            same
            and len(first) == _FIRST_FEW
            and not (hook and len({t.key.case_id for t in first}) == 1)
        ):
            self.stop(
                f"the first {_FIRST_FEW} trials of {trial.label} all ended in "
                f"{error.code}: {error.message}"
            )
