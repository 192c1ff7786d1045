"""Sandboxes start the processes of a trial, and hold its files."""

from ..spec.candidate import Candidate
from ..spec.task import Task
from .container.sandbox import Container
from .jail import why_no_jail
from .local import Host, InPlace
from .sandbox import Sandbox

__all__ = ["SANDBOXES", "Sandbox", "sandbox_for"]

SANDBOXES: list[type[Sandbox]] = [Container, InPlace, Host]
"""Every kind that `sandbox_for` can return. The conformance tests run on each."""
NO_JAIL = "To go on without a jail, write `sandbox: none` in the candidate file"


def sandbox_for(candidate: Candidate, task: Task) -> type[Sandbox]:
    """Choose the kind of sandbox for a trial."""
    if task.workspace.in_container:
        return Container
    return InPlace if candidate.in_place else Host


def missing_jail(setting: str | None) -> str | None:
    """Return the reason to refuse an agent because this machine cannot give it a jail.

    Return None if it can, or if `setting` is `none`. The caller puts the candidate's name first.
    """
    if setting == "none" or not (why := why_no_jail()):
        return None
    return f"has no jail, so it could read your files and the exam: {why}. {NO_JAIL}"
