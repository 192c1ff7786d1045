"""A run's name, and the commit that its trials came from."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..config.project import Project
from ..store import Manifest
from ..store.folder import MANIFEST

_GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")
_GIT_SECONDS = 30


@dataclass(frozen=True)
class Origin:
    label: str | None = None
    commit: str | None = None
    dirty: bool | None = None

    @classmethod
    def of_run(cls, manifest: Manifest) -> "Origin":
        return cls(manifest.label, manifest.commit, manifest.dirty)

    @classmethod
    def of_project(cls, project: Project) -> "Origin":
        """Unknown without git, and for a project that is no part of the commit around it."""
        try:
            found = _git(project.root, "rev-parse", "HEAD", "HEAD:./", "--show-toplevel")
            commit, _, top = found.removesuffix("\n").split("\n", 2)
            return cls(commit=commit, dirty=_is_dirty(project, Path(top)))
        except (OSError, subprocess.SubprocessError):
            return cls()


def stamp(manifest: Manifest, label: str | None, origins: Sequence[Origin]) -> None:
    """A run of several origins has the first one's commit, and is clean only if all agree."""
    first = origins[0]
    manifest.label = label or next((each.label for each in origins if each.label), None)
    manifest.commit = first.commit
    differs = any(each.dirty or each.commit != first.commit for each in origins)
    manifest.dirty = differs if first.commit else None


def _is_dirty(project: Project, top: Path) -> bool:
    """A new file counts, since it may be a case. A run folder does not, wherever it lies."""

    @cache
    def is_in_a_run(folder: Path) -> bool:
        is_run = (folder / MANIFEST).is_file() and (folder / "trials").is_dir()
        return folder != top and (is_run or is_in_a_run(folder.parent))

    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    entries = _git(project.root, *status, "--", ":/", f":(exclude){project.runs.name}")
    paths = (top / entry[len("?? ") :] for entry in entries.split("\0") if entry)
    return not all(is_in_a_run(path.parent) for path in paths)


def _git(folder: Path, *words: str) -> str:
    done = subprocess.run(
        [*_GIT, *words], cwd=folder, capture_output=True, check=True, timeout=_GIT_SECONDS
    )
    return os.fsdecode(done.stdout)
