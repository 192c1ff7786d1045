"""Describes what a Harbor task adds to a trial: its steps, and what its verifier is given."""

from pathlib import Path
from typing import Literal

from dsh_assertions import HarborReward
from dsh_assertions.check import Config

MAIN = "main"
"""The service in which the agent works."""


class Artifact(Config):
    """A file or a folder that is copied to the same path in a separate verifier's container."""

    source: str
    exclude: list[str] = []
    service: str = MAIN


class CollectHook(Config):
    """A command that runs after the agent's turn, and before the artifacts are copied."""

    command: str
    service: str = MAIN
    seconds: float = 60
    user: str | None = None


class Solution(Config):
    """The reference solution of a step. It never enters the agent's container."""

    folder: Path
    """It is put at /solution."""
    command: str


class Step(Config):
    """One user turn in a new session, with its own files, limit and verifier."""

    name: str
    reward: HarborReward
    min_reward: dict[str, float] = {}
    """If one of these rewards is lower, no further step is run."""
    source: Path | None = None
    """A folder that is laid over the workdir first."""
    folders: dict[str, Path | None] = {}
    setup: str | None = None
    user: str | None = None
    seconds: float | None = None
    collect: list[CollectHook] = []
    artifacts: list[Artifact] = []
    solution: Solution | None = None
    """It shows whether a later step that cannot begin would begin after correct work."""


class HarborSpec(Config):
    """Marks a Harbor task. Its agent gets the image's login environment and skills."""

    skills_dir: str | None = None
    collect: list[CollectHook] = []
    artifacts: list[Artifact] = []
    steps: list[Step] = []
    strategy: Literal["mean", "final"] = "mean"
    """How the rewards of the steps give that of the trial."""

    def services(self) -> set[str]:
        """Return the Compose services that the task's collect hooks and artifacts name."""
        levels: list[HarborSpec | Step] = [self, *self.steps]
        of_hooks = {hook.service for level in levels for hook in level.collect}
        return of_hooks | {artifact.service for level in levels for artifact in level.artifacts}

    def paths(self) -> list[Path]:
        """List the folders of this machine that the steps need."""
        paths: list[Path | None] = []
        for step in self.steps:
            paths += step.source, *step.folders.values(), *step.reward.inputs().paths
            paths += [step.solution.folder] if step.solution else []
        return list(filter(None, paths))
