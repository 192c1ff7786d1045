"""Lists the files that no agent may read."""

import threading
from collections.abc import Collection, Iterable
from pathlib import Path

from .mounts import real

_MOST_WATCHED_INPUTS = 200


class Exam:
    """Lists the paths that a jail hides, and the paths that an agent may not name.

    The slots of a lab share one exam. Paths are only ever added, and need not exist yet.

    - `protected` paths may not be in a workspace, and an agent may not name them. A jail hides
      them. Inside a protected folder, it still shows what the case or the candidate names.
    - `hidden` paths are hidden even if the case or the candidate names them.
    - `private` paths hold secrets or earlier answers. They are hidden, and are left out when a
      folder that holds them is copied as a workspace.
    - `covered` folders, such as the project's, are hidden unless `readable` names them. An agent
      may name them.
    """

    def __init__(
        self,
        protected: Iterable[Path | str] = (),
        hidden: Iterable[Path | str] = (),
        covered: Iterable[Path | str] = (),
    ) -> None:
        self.protected = [Path(path).absolute() for path in protected]
        self.protected += [path.resolve() for path in self.protected if path != path.resolve()]
        self.input_folders: frozenset[Path] = frozenset()
        """The folders given to `add_inputs` that lie outside of `protected`."""
        files = {path for path in self.protected if path.is_file()}
        self.covered = frozenset(map(real, covered))
        self.paths: frozenset[Path] = frozenset()
        self.hidden = frozenset(map(real, self.protected))
        """The resolved `paths` and `protected` paths."""
        self.private: frozenset[Path] = frozenset()
        self._given: set[Path | str] = set()
        self._lock = threading.Lock()
        self.add([*hidden, *files])

    def add(self, paths: Iterable[Path | str]) -> None:
        with self._lock:
            new = [path for path in paths if path not in self._given]
            self._given.update(new)
            if unknown := set(map(real, new)) - self.paths:
                self.paths |= unknown
                self.hidden |= unknown

    def add_private(self, paths: Collection[Path | str]) -> None:
        """Hide paths from agents, and keep them out of the copies of workspaces."""
        self.add(paths)
        with self._lock:
            self.private |= set(map(real, paths))

    def add_inputs(self, paths: Collection[Path]) -> None:
        """Hide the input files of checks from agents. An agent may not even name the folders."""
        self.add(paths)
        outside = (path for path in paths if not any(map(path.is_relative_to, self.protected)))
        folders = {path for path in outside if path.is_dir()}
        with self._lock:
            if not folders <= self.input_folders:
                self.input_folders |= folders

    def off_limits(self, own_inputs: Collection[Path], workspace: Path) -> list[Path]:
        """Return the paths that an agent may not name.

        If there are very many input folders, only the trial's `own_inputs` among them count.
        """
        folders = self.input_folders
        if len(folders) > _MOST_WATCHED_INPUTS:
            folders = folders.intersection(own_inputs)
        return [*self.protected, *(p for p in sorted(folders) if not workspace.is_relative_to(p))]

    def holds(self, path: Path) -> bool:
        """Return whether the resolved `path` is, or lies in, a path that no agent may read."""
        return not self.hidden.isdisjoint([path, *path.parents])
