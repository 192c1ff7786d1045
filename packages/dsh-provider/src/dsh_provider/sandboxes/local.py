"""Runs a trial on this machine, in a copy of its fixture or in the candidate's own folder."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dsh_assertions import Check
from dsh_assertions.checks.files import is_byproduct
from dsh_assertions.repository import in_repository, is_object

from ..errors import SetupError, TrialError
from ..files.disk import is_full
from ..files.fixture import Fixture, WorkspaceFolder, skipping
from ..files.snapshot import Snapshot, content_digest
from ..files.tree import Entry, Listing, Placement, access_to, is_real_folder, place, remove, walk
from ..spec.candidate import Candidate
from ..spec.task import Task
from .jail import Jailed, git_folders, start_in_jail, why_no_jail
from .loopback import Loopback, why_no_loopback
from .mounts import real
from .processes import OWNER, end_all, owned_by
from .programs import find_program, path_with_bubblewrap
from .sandbox import Role, Sandbox, Site
from .toolchains import is_program_folder
from .view import Layout, Needs, View, with_temporary_folder

_DIGESTED_BYTES = 64 * 2**20
_LEAST_BYTES = 4096
_FIRST_RANDOM_PORT = 32768
_NOWHERE = "/proc/hidden-by-the-jail"
_LONGEST_TARGET = 1000
_SETUID_PROGRAM = re.compile(r"(?<![\w.-])(sudo|doas|podman|podman-compose)\s")


@dataclass(frozen=True)
class Jail:
    """A runtime's jail. A runtime is reused only for a trial with an equal jail."""

    layout: Layout
    offline: bool
    loopback: Loopback | None


class LocalSandbox(Sandbox):
    """Runs processes on this machine.

    At level `jail`, the runtime and each command are jailed. The user's code is not, but it gets
    the trial's temporary folder and loopback.
    """

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._spawned: dict[Role, list[subprocess.Popen[Any]]] = {}
        self._jails: dict[Role, list[Jailed]] = {}
        own = site.folder.with_name(f"{site.folder.name}-{type(self).__name__.lower()}")
        self.file_view = View(own, site.exam, site.user_variables)
        self._loopbacks: dict[bool, Loopback] = {}
        """By whether each is connected to the network."""
        self.jailed = self._hook_has_run = False
        self._candidate, self._task = Candidate(), Task(prompt="")
        self._linked: frozenset[Path] = frozenset()
        self._command_needs = Needs()
        self._runtime_needs = Needs()
        self._runtime_mounts: list[list[bytes]] = []
        self._files_before_runtime: set[str] = set()
        self._runtime_uses_tmp = False
        self._last_layout: Layout | None = None
        self._users_links: dict[Path, str] | None = None
        """The target of each link that was there before the agent's turn."""
        self._own_files_before: dict[Path, Entry] = {}

    @classmethod
    def level(cls, candidate: Candidate) -> str:
        return "none" if candidate.sandbox == "none" or why_no_jail() else "jail"

    @classmethod
    def refusal(cls, candidate: Candidate, task: Task, checks: Sequence[Check] = ()) -> str | None:
        if candidate.sandbox == "jail" and (why := why_no_jail()):
            return f"cannot have `sandbox: jail`: {why}"
        if task.workspace.network != "none":
            return None
        if candidate.sandbox == "none":
            return "has `network: none`, which takes the jail; remove `sandbox: none`"
        why = why_no_jail() or why_no_loopback(connected=False)
        return why and f"has `network: none`, which takes the jail: {why}"

    @classmethod
    def has_own_loopback(cls, candidate: Candidate) -> bool:
        return cls.level(candidate) == "jail" and not why_no_loopback()

    def _begin(self, candidate: Candidate, task: Task) -> None:
        """Begin a trial: decide whether it is jailed, and empty the jail's home and /tmp.

        Also wait until the ports of this machine are forwarded. Raises `SetupError` if the task
        cannot run in this sandbox.
        """
        if lack := self.refusal(candidate, task):
            raise SetupError(f"the task {lack}")
        self._candidate, self._task, self._linked = candidate, task, frozenset()
        self._hook_has_run, self._users_links = False, None
        self.jailed, self._last_layout = self.level(candidate) == "jail", None
        if self.jailed:
            self.file_view.reset()
            # A port that was chosen at random can matter only if the task names it.
            self._wait_for_ports(lambda p: p < _FIRST_RANDOM_PORT or str(p) in repr(task))

    def release(self) -> None:
        self.end("unjailed checks")
        super().release()

    def close(self) -> None:
        while self._loopbacks:
            self._loopbacks.popitem()[1].close()

    # The jail.

    def jail_for(self, needed: frozenset[Path], environment: Mapping[str, str]) -> Jail | None:
        """Return the jail for this trial's runtime, which can read the `needed` paths.

        Its links and its network namespace are made if needed. Return None if the trial has no
        jail.
        """
        self._runtime_needs = Needs(
            needed,
            frozenset(filter(None, [self._candidate.process_cwd])),
            writable=frozenset([self.site.folder]),
            full_access=self._candidate.permission_mode == "danger-full-access",
        )
        if not self.jailed:
            return None
        layout = self._layout(self._runtime_needs, environment)
        self.file_view.make_links(layout)
        return Jail(layout, self._offline, self._loopback(connected=not self._offline))

    def note_runtime_is_ready(self) -> None:
        """Record a newly started runtime's mounts, and whether it has made files in /tmp.

        `runtime_is_intact` later decides from these whether the runtime can be reused.
        """
        self._runtime_mounts = self._mounts_of_runtime()
        files = self.file_view.temporary_files() if self.jailed else set()
        self._runtime_uses_tmp = bool(files - self._files_before_runtime)

    @property
    def runtime_is_intact(self) -> bool:
        """Whether the runtime of an earlier trial can serve this one.

        It cannot if one of its mounts has gone, as when a hidden file was replaced. Nor can it if
        a plugin or an MCP server made files in /tmp as it started, since `reset` has removed them.
        """
        return not self._runtime_uses_tmp and self._mounts_of_runtime() == self._runtime_mounts

    def _mounts_of_runtime(self) -> list[list[bytes]]:
        # With full access, the jail has every mount of the machine, such as those of containers.
        only_own = self._runtime_needs.full_access
        return [jailed.mounts(only_own=only_own) for jailed in self._jails.get("runtime", ())]

    @contextmanager
    def showing(self, scripts: Collection[Path], named: Collection[Path]) -> Iterator[None]:
        """Let the commands of this block read their `scripts` and the other `named` paths."""
        self._command_needs = self.file_view.needs_of_command(scripts, named, self._task.case_dir)
        try:
            yield
        finally:
            self._command_needs = Needs()

    @contextmanager
    def running_function(self, files: Iterable[Path]) -> Iterator[list[str]]:
        """Yield the command prefix that gives a check function the trial's /tmp and loopback.

        Within the block, the agent's links to hidden paths are broken.
        """
        with self.running_user_code():
            yield self._user_code_prefix(map(str, files), "unjailed checks")

    @contextmanager
    def running_user_code(self) -> Iterator[None]:
        """Break the agent's links to hidden paths within the block, and restore them afterwards."""
        with ExitStack() as restore:
            for folder, path, target in self._links_to_hidden_paths():
                broken = f"{_NOWHERE}/{target}"[:_LONGEST_TARGET]
                place(folder, Placement(path, "link", os.fsencode(broken)))
                restore.callback(_restore_link, folder, path, target, broken)
            yield

    def _links_to_hidden_paths(self) -> list[tuple[Path, str, str]]:
        if self._users_links is None:
            return []
        links = self._links(dict(self.scan(self.root, [])))
        new = {at: link for at, link in links.items() if self._users_links.get(at) != link[2]}
        if not new:
            return []
        needs = replace(self._runtime_needs, writable=frozenset())
        layout = self._layout(needs, self.site.user_variables)
        return [link for at, link in new.items() if self.file_view.leads_out(at, link[2], layout)]

    def _links(self, entries: Listing) -> dict[Path, tuple[Path, str, str]]:
        """Map each link of the workspace and of /tmp to its folder, its path and its target."""
        places = {self.root / path: (self.root, path) for path in entries if entries[path].is_link}
        links = {}
        for at, (folder, path) in (places | self.file_view.links_in_tmp()).items():
            with suppress(OSError), access_to(folder, path):
                links[at] = folder, path, os.readlink(folder / path)
        return links

    def changes_outside(self) -> list[Path]:
        if not self.jailed:
            return []
        before, now = self._own_files_before, self.file_view.own_files()
        return sorted(path for path in {*before, *now} if before.get(path) != now.get(path))

    def _user_code_prefix(self, words: Iterable[str], role: Role) -> list[str]:
        """Return the command prefix that gives user code the trial's /tmp and loopback.

        `words` are the texts in which the command may name files of this machine.
        """
        # With no network, a check can have either the agent's services or the network.
        to_services = role == "unjailed checks" and self._task.workspace.keeps_services
        loopback = self._loopback(connected=not (self._offline and to_services))
        paths = [self.root, self._task.case_dir, *self._readable, *self._runtime_needs.files]
        mounts = self.file_view.user_code_arguments(
            paths, words, own_network=bool(loopback), lasting=role == "servers"
        )
        return [*(loopback.prefix if loopback else ()), str(find_program("bwrap")), *mounts, "--"]

    def hides(self, path: Path) -> bool:
        layout, resolved = self._last_layout, real(path)
        is_hidden = layout and os.path.exists(path) and not layout.shows(resolved)
        return bool(is_hidden) and self.file_view.could_show(resolved)

    @property
    def _offline(self) -> bool:
        return self._task.workspace.network == "none"

    @property
    def _readable(self) -> frozenset[Path]:
        return frozenset([*self._candidate.readable, *self._task.workspace.readable])

    def _writable(self) -> list[Path]:
        """Return the paths that the trial can write to, even if they lie in the exam."""
        return [self.root] if is_real_folder(self.root) else []

    def _layout(self, needs: Needs, environment: Mapping[str, str]) -> Layout:
        """Return the mounts of a jail with the trial's usual paths and those in `needs`.

        They are also remembered, so that `hides` can tell what the latest jail hid.
        """
        needs = replace(
            needs,
            files=needs.files | self._linked,
            readable=needs.readable | self._readable,
            writable=needs.writable.union(self._writable()),
        )
        self._last_layout = self.file_view.layout(needs, environment)
        return self._last_layout

    def _note_start(self, entries: Listing, *, only_programs: bool = False) -> None:
        """Record the links and the jail's own files as they are before the agent's turn.

        Also let the jail show the targets of the workspace's links, such as a large fixture or a
        venv's interpreter. With `only_programs`, it shows only installed programs.
        """
        if not self.jailed:
            return
        self._own_files_before = self.file_view.own_files()
        self._users_links = {at: link[2] for at, link in self._links(entries).items()}
        links = [self.root / path for path in entries if entries[path].is_link]
        outward = [link for link in links if not real(link).is_relative_to(self.root)]
        folders = {real(link).parent for link in outward if is_program_folder(link.parent)}
        programs = self.file_view.installations(folders)
        targets = [link.parent / link.readlink() for link in outward]
        targets = [path for path in targets if not only_programs or real(path).parent in programs]
        self._linked = frozenset(filter(self.file_view.is_the_machines, [*targets, *programs]))

    def _loopback(self, *, connected: bool) -> Loopback | None:
        """Return the slot's network namespace, with or without a network. Make it on first use.

        Return None if this machine cannot have one. After a hook has run, first wait until any new
        ports are forwarded.
        """
        if why_no_loopback(connected=connected):
            return None
        if not (connected in self._loopbacks and self._loopbacks[connected].alive):
            self._loopbacks[connected] = Loopback(connected=connected)
        if self._hook_has_run:
            self._hook_has_run = False  # It may have started a service on the machine's loopback.
            self._wait_for_ports(lambda _: True)
        return self._loopbacks[connected]

    def _wait_for_ports(self, matters: Callable[[int], bool]) -> None:
        if (loopback := self._loopbacks.get(True)) and loopback.alive:
            loopback.wait_for_ports(matters)

    # Processes and files.

    def put(self, placements: Iterable[Placement]) -> None:
        for placement in placements:
            place(self.root, placement)

    def spawn(
        self,
        role: Role,
        command: str | Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None = None,
        **streams: Any,
    ) -> "subprocess.Popen[Any]":
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        # DSH would not pass our variables to an MCP server either.
        variables = {**environment, **({} if role == "servers" else self.variables)}
        variables[OWNER] = self._owner(role)
        # `teardown` must run even if the agent has removed the workspace.
        options: dict[str, Any] = streams | {"cwd": folder or self.disk, "start_new_session": True}
        if not self.jailed:
            process = subprocess.Popen(words, env=variables, **options)
        elif role in ("runtime", "checks"):
            process = self._start_jailed(role, words, variables, options)
        elif role != "servers" and _needs_setuid(words[-1]):
            variables["TMPDIR"] = str(self.file_view.folder / "tmp")
            process = subprocess.Popen(words, env=variables, **options)
            self._hook_has_run |= role == "hooks"
        else:
            prefix = self._user_code_prefix([*words, str(folder), *environment.values()], role)
            process = subprocess.Popen(
                [*prefix, *words], env=with_temporary_folder(variables), **options
            )
            self._hook_has_run |= role == "hooks"
        self._spawned.setdefault(role, []).append(process)
        return process

    def running(self, role: Role) -> set[int]:
        if role not in self._spawned:
            return set()
        return {process.pid for process in owned_by(*self._search_terms(role))}

    def end(self, role: Role) -> None:
        roles: list[Role] = ["runtime", "servers"] if role == "runtime" else [role]
        for each in roles:
            jails = self._jails.pop(each, [])
            for jailed in jails:
                jailed.end()
            # The search is slow: it reads every process's environment.
            if len(self._spawned.get(each, ())) > len(jails):
                end_all(*self._search_terms(each))
            for process in self._spawned.pop(each, []):
                process.wait()
        if role == "runtime":
            self.file_view.forget_runtime()

    def view(self) -> Path:
        return self.root

    def has_program(self, name: str, environment: Mapping[str, str]) -> bool:
        on_path = shutil.which(name, path=environment.get("PATH", ""))
        return bool(on_path) or super().has_program(name, environment)

    def _start_jailed(
        self, role: Role, words: list[str], variables: dict[str, str], options: dict[str, Any]
    ) -> "subprocess.Popen[Any]":
        view, is_runtime = self.file_view, role == "runtime"
        layout = self._layout(self._runtime_needs if is_runtime else self._command_needs, variables)
        loopback = self._loopback(connected=not self._offline)
        mounts = view.arguments(layout, own_network=bool(loopback), lasting=is_runtime)
        if is_runtime:
            self._files_before_runtime = view.temporary_files()
            # DSH would unpack its addons into the home, which is emptied while it runs.
            variables["PKG_NATIVE_CACHE_PATH"] = str(self.site.folder / "addons")
            variables["PATH"] = path_with_bubblewrap(variables.get("PATH", ""))
        prefix = loopback.prefix if loopback else ()
        jailed = start_in_jail(words, mounts, prefix, env=view.variables(variables), **options)
        self._jails.setdefault(role, []).append(jailed)
        return jailed.process

    @property
    def disk(self) -> Path:
        return self.root if is_real_folder(self.root) else self.root.parent

    def _owner(self, role: Role) -> str:
        return f"{self.site.owner}{'runtime/' if role == 'servers' else ''}{role}/"

    def _search_terms(self, role: Role) -> tuple[str, int | None, list[int]]:
        """Return the owner, the live parent and the sessions that identify a role's processes."""
        spawned = self._spawned.get(role, [])
        alive = [process.pid for process in spawned if process.poll() is None]
        return self._owner(role), alive[-1] if alive else None, [each.pid for each in spawned]


def _needs_setuid(command: str) -> bool:
    """Return whether the command names a program that cannot work in a user namespace."""
    return os.geteuid() != 0 and bool(_SETUID_PROGRAM.search(command))


def _restore_link(folder: Path, path: str, target: str, broken: str) -> None:
    """Give a link its target back, unless the user's code has removed or replaced it."""
    with suppress(OSError), access_to(folder, path):
        if os.readlink(folder / path) == broken:
            place(folder, Placement(path, "link", os.fsencode(target)))


class Host(LocalSandbox):
    """The default sandbox, which works on a copy of the fixture in the slot's folder."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.root = site.folder / "workspace"
        self._folder = WorkspaceFolder(self.root)
        self._untouched = False
        self._copies: Path | None = None

    def reset(self, candidate: Candidate, task: Task, fixture: Callable[[Path], Fixture]) -> None:
        self._begin(candidate, task)
        source = task.workspace.source or candidate.cwd
        self._folder.reset(fixture(source) if source else None)
        self._untouched = not task.workspace.setup

    def put(self, placements: Iterable[Placement]) -> None:
        self._untouched = False
        super().put(placements)

    def release(self) -> None:
        super().release()
        if is_full(self.disk):  # The other slots and the run's own files need disk space.
            self._folder.reset(None)
            if self._copies:
                remove(self._copies)

    def snapshot(self, keep: Path) -> Snapshot:
        """Return a snapshot of the workspace, and copy into `keep` the files not from the fixture.

        The jail is also told to show the targets of the workspace's links. If nothing has touched
        the workspace since `reset`, the folder is not listed again.
        """
        folder, self._copies = self._folder, keep
        entries = folder.pristine if self._untouched else dict(self.scan(self.root))
        self._untouched = False
        self._note_start(entries)
        source = folder.fixture.root if folder.fixture else None
        return Snapshot.of_copy(self.root, entries, keep, source, folder.pristine)


class InPlace(LocalSandbox):
    """The sandbox for `inPlace: true`, which works in the candidate's `cwd` and never resets it."""

    rebuildable = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._digests: dict[tuple[str, Entry], str] = {}

    @classmethod
    def refusal(cls, candidate: Candidate, task: Task, checks: Sequence[Check] = ()) -> str | None:
        if task.edits:
            return (
                "undoes, empties or deletes files, and with `inPlace: true` they would be yours; "
                "rehearse it with a candidate that has no `inPlace`"
            )
        if not task.brings_files(checks):
            return super().refusal(candidate, task, checks)
        return (
            "brings workspace files, but `inPlace: true` would overwrite yours; "
            "leave the case out, or drop `inPlace`"
        )

    def reset(self, candidate: Candidate, task: Task, fixture: Callable[[Path], Fixture]) -> None:
        assert candidate.cwd, "a candidate that runs in place has a `cwd`"
        if not candidate.cwd.is_dir():
            raise TrialError(
                "WORKSPACE", f"the candidate's `cwd`, {candidate.cwd}, is gone; restore it"
            )
        self.root = candidate.cwd
        self._begin(candidate, task)

    def scan(self, view: Path, unlisted: list[str] | None = None) -> Iterator[tuple[str, Entry]]:
        return walk(view, skipping(view, self.site.exam.protected), unlisted=unlisted)

    def snapshot(self, keep: Path) -> Snapshot:
        """Return a snapshot of the user's folder that holds digests of its files, not copies.

        Files beyond a total size get no digest, and a digest is reused until its file changes. The
        jail is also told to show the programs that the folder links to.
        """
        entries, known, budget = dict(self.scan(self.root)), self._digests, _DIGESTED_BYTES
        self._digests = {}
        self._note_start(entries, only_programs=True)  # An earlier trial may have made a link.
        for path in sorted(entries, key=lambda path: path.count("/")):
            entry = entries[path]
            cost = max(entry.size, _LEAST_BYTES)
            is_compared = not is_byproduct(path) or (in_repository(path) and not is_object(path))
            if (entry.is_file or entry.is_link) and cost <= budget and is_compared:
                budget -= cost
                with suppress(OSError):
                    digest = known.get((path, entry)) or content_digest(self.root / path)
                    self._digests[path, entry] = digest
        digests = {path: digest for (path, _), digest in self._digests.items()}
        return Snapshot(entries, digests=digests)

    def _writable(self) -> list[Path]:
        return [*super()._writable(), *git_folders(self.root)]
