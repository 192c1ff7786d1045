"""Where a run's trials come from. That is all in which the tasks of the pipeline differ."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import ClassVar

from dsh_dataset_loader import Case
from dsh_provider import Agent, Lab

from ...analysis.findings import Findings
from ...config.candidates import EvalFile
from ...config.judge import Judge
from ...config.options import Options
from ...config.project import Project
from ...config.secrets import Secrets
from ...grading.grader import Grader
from ...store import Manifest, RunFolder, TrialResult
from ..executors import Executor
from ..origin import Origin
from ..plan import PlannedCase, Planner
from ..runner import Runner, Watch
from ..schedule import PlannedTrial, Schedule


@dataclass
class OpenRun:
    """What a source has at hand while it fills a run."""

    folder: RunFolder
    lab: Lab
    executor: Executor
    grader: Grader
    watch: Watch
    near_the_end: Callable[[], None]
    """To call when grading is about to be needed."""
    standing: dict[str, TrialResult] = field(default_factory=dict)
    """By trace id, the grades that are not to be asked for again."""
    notes: list[str] = field(default_factory=list)

    @property
    def stop(self) -> threading.Event:
        return self.lab.stopping

    def run_trials(
        self, schedule: Schedule, cue: Callable[[int, PlannedTrial], None] = lambda *_: None
    ) -> None:
        """`cue` is told which trial a slot is about to run."""

        def before(slot: int, trial: PlannedTrial) -> None:
            cue(slot, trial)
            if trial is schedule.one_of_the_last:
                self.near_the_end()

        with self.watch(schedule, self.folder.manifest) as observer:
            runner = Runner(schedule, self.lab, self.folder, observer, before)
            self.executor.run(schedule.slots, runner)
        if schedule.stopped_because:
            self.notes.append(f"Stopped early: {schedule.stopped_because}")


class Source(ABC):
    """Its constructor and `plan` refuse whatever can be known before the first model call."""

    runs_agents: ClassVar[bool] = False

    project: Project
    options: Options
    secrets: Secrets
    cases: Sequence[Case] = ()
    """Those that trials are graded on."""
    planned: Sequence[PlannedCase] = ()
    agents: Mapping[str, Agent] = {}
    """Once it has planned, what it may ask an executor to run."""
    judge: Judge | None = None
    settings = EvalFile()

    @abstractmethod
    def __init__(self, task: str, project: Project, options: Options, resources: ExitStack) -> None:
        """What it enters into `resources` lasts as long as the run."""

    @abstractmethod
    def plan(self, planner: Planner) -> Manifest: ...

    def origins(self) -> list[Origin]:
        """Where its trials come from, the earliest first."""
        return [Origin.of_project(self.project)]

    def open_folder(self, manifest: Manifest) -> AbstractContextManager[RunFolder]:
        return RunFolder.create(self.options.out, self.project.runs, manifest)

    @abstractmethod
    def fill(self, run: OpenRun) -> None:
        """Store the run's trials in its folder."""

    def advice(self, run: RunFolder, findings: Findings) -> str | None:
        """What to do next, if the run is not whole."""
        return None
