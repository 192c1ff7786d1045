"""Finds the files that a run's trials need, and points each trial at a worker's copy of them.

A worker has no project. Its copy keeps the layout that the files have on the driver.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dsh_provider import Agent, SetupError, Task, TrialSpec, sandbox_for
from dsh_provider.dsh.needs import (
    home_variables,
    is_installed,
    named_by_patch,
    settings_files,
    settings_variables,
)
from dsh_provider.files.fixture import is_run_folder
from dsh_provider.files.tree import Entry, Placement
from dsh_provider.spec.trial import AgentSpec
from dsh_provider.workspace.shell_text import files_named_by

from ..errors import RefusalError
from .work import Work


def files_of(work: Work) -> list[Placement]:
    """List the files that a cluster's workers need for a run, by their real paths here.

    A folder comes before what it holds.
    """
    inventory = _Inventory(work)
    # Fixtures come first, because a rewritten link would change their digests.
    for folder in {folder for case in work.cases for folder in case.digests}:
        inventory.add(folder, keep_links=True)
    spaces = [space for case in work.cases for space in case.task.workspace.containers]
    for dockerfile in {space.dockerfile for space in spaces}:
        if dockerfile:
            inventory.add(dockerfile.parent, keep_links=True)
    for compose in filter(None, {space.compose for space in spaces}):
        inventory.add(compose.parent.parent, keep_links=True)  # It may name any file of its task.
    for path in set(_other_files(work)):
        inventory.add(path)
    return [inventory.found[path] for path in sorted(inventory.found)]


def _other_files(work: Work) -> Iterator[Path]:
    """Yield the scripts, patches and settings that the trials need.

    Nobody can know what a script reads, so its folder and the datasets are sent with it.
    """
    datasets = real(work.project.datasets)
    inputs = {path for case in work.cases for c in case.checks for path in c.inputs().paths}
    scripts = {path for path in inputs if not path.is_dir()} | set(_named_by_commands(work))
    scripts.update(path for patch in work.patches for path in named_by_patch(patch, [datasets]))
    yield from (path if path.is_dir() else path.parent for path in scripts)
    yield from work.patches
    yield from (path for path, is_sent in work.readable.items() if is_sent)
    yield from _imported_by_plugins(work)
    if scripts or work.commands or any("DSH_EVALS_" in t for t in work.patch_texts.values()):
        yield from (datasets, *work.project.tables())
    for agent in work.agents:
        yield from settings_files(agent)
        for server in agent.candidate.mcp_servers:
            yield from (server.cwd, *(f.parent for f in server.files if not is_installed(f)))
        yield from filter(None, [agent.candidate.process_cwd])
        if own := agent.candidate.dsh_bin:  # The runtime looks for its helpers beside itself.
            yield from (own,) if is_installed(own.resolve()) else (own, own.resolve().parent)


def _named_by_commands(work: Work) -> Iterator[Path]:
    """Yield the files that a run's hooks and commands name through `DSH_EVALS_*` variables.

    Symbolic links on the way to those files are yielded too.
    """
    datasets = work.project.datasets
    for (command, folder), planned in work.commands.items():
        for path in files_named_by(command, planned.case.file, datasets).relative:
            yield real(path)
            below = (step for step in path.parents if {folder, datasets} & set(step.parents))
            yield from filter(Path.is_symlink, below)


def _imported_by_plugins(work: Work) -> Iterator[Path]:
    """Yield the user's own files that a runtime needs, such as the modules of a plugin."""
    own = [work.project.root, work.project.datasets, *(patch.parent for patch in work.patches)]
    searched = {Path(name) for name in work.lab.variables.get("PATH", "").split(os.pathsep)}
    for agent in work.agents:
        for patches in work.patch_sets:
            needed = work.lab.launch(agent, patches).files - searched - {agent.home}
            for path in needed:
                if any(map(path.is_relative_to, own)) and path.exists() and not is_installed(path):
                    yield path


def _private_paths(work: Work) -> set[Path]:
    """Return the paths that are not sent merely because a folder holds them or links to them.

    They hold secrets or earlier answers. Each is given by its own path and by its target's.
    """
    paths = [work.project.dotenv, work.project.runs, *work.lab.exam.private]
    return {each for path in paths for each in (real(path), Path(os.path.realpath(path)))}


class _Inventory:
    """Collects the files to send. Unless told to keep links, it sends their targets too."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self.found: dict[Path, Placement] = {}
        self._listed: set[Path] = set()
        self._private = _private_paths(work)
        self._datasets = real(work.project.datasets)
        self._users_home = real(Path(work.lab.variables.get("HOME") or Path.home()))

    def add(self, given: Path, *, keep_links: bool = False) -> None:
        if given.is_symlink() and not keep_links:
            self._add_link(real(given.parent) / given.name)
        elif given.is_dir():
            self._add_folder(given, keep_links)
        elif (entry := Entry.of(given.stat())).is_file:
            content = Placement("", "file", given, entry.writable_mode, entry.mtime_ns)
            self._put(real(given), content)

    def _add_folder(self, given: Path, keep_links: bool) -> None:
        if (folder := real(given)) in self._listed:
            return
        self._listed.add(folder)
        try:
            fixture = self._work.lab.fixture(given)
        except SetupError as error:
            raise RefusalError(
                f"--cluster has to send {given} to the workers, but {error}. Each script and "
                "plugin travels with its folder, so give them a folder of their own"
            ) from error
        self._put(folder, Placement("", "folder"))
        left_out: set[Path] = set()
        for placement in (fixture.without_private() if keep_links else fixture).placements():
            path = folder / placement.path
            is_users_setting = path.parent == self._users_home and path.name.startswith(".")
            if not keep_links and (
                path.parent in left_out or is_users_setting or self._is_private(path)
            ):
                left_out.add(path)
                continue
            if placement.kind == "link" and not keep_links:
                self._add_link(path)
                continue
            if placement.kind == "link":
                self._require_portable(path)
            self._put(path, placement)

    def _add_link(self, link: Path) -> None:
        """Add a symbolic link, and its target, to the files that are sent to the workers.

        The link then points at the worker's copy of the target. A target that is missing, is
        installed software or is private is not sent.
        """
        if link in self.found:
            return
        target = Path(os.path.realpath(link))
        is_sent = target.exists() and not is_installed(target)
        text = os.path.relpath(target, link.parent) if is_sent else os.readlink(link)
        self._put(link, Placement("", "link", os.fsencode(text)))
        if is_sent and not any(map(self._is_private, (target, *target.parents))):
            self.add(target)

    def _is_private(self, path: Path) -> bool:
        """Return whether a path is private, or is a run. A run in the datasets is a case's data."""
        if path in self._private:
            return not self._datasets.is_relative_to(path)
        return is_run_folder(path) and not path.is_relative_to(self._datasets)

    def _require_portable(self, link: Path) -> None:
        """Refuse a link that names a project file by its full path, which workers lack."""
        target, project = link.readlink(), self._work.project
        if not is_installed(target) and any(
            map(target.is_relative_to, (project.root, project.datasets))
        ):
            raise RefusalError(
                f"{link} leads to {target}, which a worker does not have; put a copy in its place"
            )

    def _put(self, path: Path, placement: Placement) -> None:
        self.found.setdefault(path, placement._replace(path=str(path.relative_to(path.anchor))))


def real(path: Path) -> Path:
    """Return a path with its symbolic links to folders resolved.

    A link to a file is kept, because a script looks for other files beside its own name.
    """
    if path.is_dir():
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def path_in_copy(root: Path, path: Path) -> Path:
    """Return where the driver's absolute `path` lies in a worker's copy at `root`."""
    return root.joinpath(*path.parts[1:])


class Relocation:
    """Rewrites the paths in trial specs, so that they point to a worker's copy of the files."""

    def __init__(self, work: Work) -> None:
        self._agents = [(one.spec, _portable(one), settings_variables(one)) for one in work.agents]
        # A planned digest counts the private files of a folder, but those are not sent.
        self._digests = {
            folder: work.lab.fixture(folder).without_private().digest
            for folder in {folder for case in work.cases for folder in case.digests}
        }
        self._real = lru_cache(None)(real)

    def spec(self, spec: TrialSpec, root: Path) -> TrialSpec:
        """Return a trial's spec for a worker, with each path moved into the copy at `root`.

        The agent in it has no keys, and its settings folders point into that copy too.
        """
        _, agent, settings_folders = next(each for each in self._agents if each[0] is spec.agent)
        # Set each variable even if there is no such folder, or the worker would use its own.
        folders = {
            name: str(self._moved(folder, root) if folder else root.with_name("nothing"))
            for name, folder in settings_folders.items()
        }
        with_folders = agent.model_copy(update={"variables": agent.variables | folders})
        digests = {folder: self._digests[folder] for folder in spec.digests}
        to_send = spec.model_copy(update={"agent": with_folders, "digests": digests})
        moved: TrialSpec = self._moved(to_send, root)
        return moved

    def _moved(self, value: Any, root: Path) -> Any:
        if isinstance(value, Path):
            return path_in_copy(root, self._real(value))
        if isinstance(value, list | tuple):
            return type(value)(self._moved(item, root) for item in value)
        if isinstance(value, dict):
            return {self._moved(k, root): self._moved(v, root) for k, v in value.items()}
        if isinstance(value, BaseModel):
            moved = {name: self._moved(old, root) for name, old in value}
            if readable := getattr(value, "readable", None):  # Those not sent are the worker's own.
                moved["readable"] += readable
            # Update only the changed fields, so that the others still count as not set.
            return value.model_copy(update={n: moved[n] for n, old in value if moved[n] != old})
        return value


def _portable(agent: Agent) -> AgentSpec:
    """Return an agent's spec for the workers, without its keys or its DSH home.

    An agent that has no jail here gets none there either, so that `run.json` stays true.
    """
    changes: dict[str, Any] = {"dsh_home": None}
    if sandbox_for(agent.candidate, Task(prompt="")).level(agent.candidate) == "none":
        changes["sandbox"] = "none"
    spec = agent.spec.model_copy(
        update={
            "candidate": agent.spec.candidate.model_copy(update=changes),
            "variables": home_variables(agent) | agent.spec.variables,
        }
    )
    return spec.without_keys(agent.keys)
