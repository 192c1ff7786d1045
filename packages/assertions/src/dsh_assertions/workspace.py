"""What the outcome checks need to know about a finished workspace."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class UnknownError(Exception):
    """The evidence cannot tell, so the rule that asked is neither passed nor failed."""


@dataclass(frozen=True)
class CommandOutcome:
    exit_code: int | None
    """None when the command was stopped at its time limit."""
    output: str
    truncated: bool = False


class Workspace(Protocol):
    """Paths are relative and use forward slashes. Any method may raise `UnknownError`."""

    def paths(self) -> Collection[str]:
        """Every file, link and folder that the agent left."""

    def changed(self) -> Collection[str]:
        """The files and links that the agent added, modified or deleted."""

    def read(self, path: str) -> bytes:
        """A file's content. Raises `OSError` if it is no regular file of the workspace."""

    def run(self, command: str, overlay: Path | None, seconds: float) -> CommandOutcome:
        """Lay the files of `overlay` over the workspace, then run a shell command in it."""
