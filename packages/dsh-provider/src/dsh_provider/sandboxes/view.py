"""Decides what the processes of a jailed trial see of this machine's files.

The trial's own processes start from nothing. They get the system, the toolchains, what the case and
the candidate name, and a home and a temporary folder of their own. The user's code sees the whole
machine, with the trial's temporary folder in the place of the machine's.
"""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import filterfalse
from pathlib import Path

from ..files.tree import Entry, is_real_folder, prepare_path, remove, walk
from . import toolchains
from .exam import Exam
from .jail import WHOLE_MACHINE
from .loopback import RESOLV_CONF, resolver_settings
from .mounts import (
    ROOT,
    Access,
    Link,
    Mount,
    Table,
    arguments,
    links_on_the_way,
    nearest_listed,
    read_only_arguments,
    real,
    with_fewer_mounts,
)
from .programs import installed_folder

TEMPORARY = Path("/tmp")

_SYSTEM = (
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /sys /nix /gnu /snap "
    "/run/current-system /var/cache/fontconfig /var/lib/dpkg /var/lib/gems /var/lib/rpm "
    "/var/lib/texmf"
).split()
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/ssl/private", "/run/user")
_TEMPORARY_FOLDERS = {"tmp": TEMPORARY, "var-tmp": Path("/var/tmp"), "shm": Path("/dev/shm")}
_SHOWN = ("read", "write")
_SPARE_HOME = Path("/var/tmp/home")
_SHARED_BY_ALL = (ROOT, *_TEMPORARY_FOLDERS.values())
_CACHE = re.compile(r"cache|^node-addon-|^tsx-")  # DSH itself makes the second.
_NOT_THE_AGENTS = re.compile(r"dsh-.*|\.npm")
_IN_TEMPORARY = re.compile(r"(?<![\w.-])/tmp/([\w.@+-]+)")
# git reads this as the system's settings, so a repository's own identity still wins.
_GIT_SETTINGS = """\
[user]
name = agent
email = agent@example.invalid
[include]
path = /etc/gitconfig
"""


@dataclass(frozen=True)
class Needs:
    """The paths that one jail shows, besides the system and the toolchains."""

    files: frozenset[Path] = frozenset()
    """Shown read-only, unless they are the exam, or the whole of the home or the project."""
    readable: frozenset[Path] = frozenset()
    """Shown read-only, unless they are the exam."""
    scripts: frozenset[Path] = frozenset()
    """Shown read-only, even if they are the exam."""
    writable: frozenset[Path] = frozenset()
    folders: frozenset[Path] = frozenset()
    """These exist, even if nothing in them is shown."""
    full_access: bool = False
    """Whether the rest of the machine and the `readable` paths are shown too, and writable."""


@dataclass(frozen=True)
class Layout:
    """The mounts of one jail, with parents before their children, and the links between them."""

    mounts: tuple[Mount, ...]
    links: tuple[Link, ...]

    @cached_property
    def _table(self) -> Table:
        return {mount.path: mount.access for mount in self.mounts}

    def shows(self, path: Path) -> bool:
        """Return whether the jail shows this machine's resolved `path`, or something in it."""
        inside = (each.access for each in self.mounts if each.path.is_relative_to(path))
        nearest = self._table[nearest_listed(path, self._table)]
        return any(access in _SHOWN for access in (nearest, *inside))

    def shows_all_of(self, path: Path) -> bool:
        """Return whether the jail shows this machine's resolved `path`, and all that is in it."""
        inside = (each.access for each in self.mounts if each.path.is_relative_to(path))
        nearest = self._table[nearest_listed(path, self._table)]
        return all(access in _SHOWN for access in (nearest, *inside))

    def in_own_folder(self, path: Path) -> tuple[Path, str] | None:
        """Find a jail's `path` in the trial's own home or temporary folders.

        Return that folder on this machine and the path within it, or None if `path` lies elsewhere.
        """
        above = nearest_listed(path.parent, self._table)
        own = self._table[above]
        return (own, str(path.relative_to(above))) if isinstance(own, Path) else None


@dataclass
class View:
    """Lays out the jails of one sandbox. The trial's home and temporary folders lie in `folder`."""

    folder: Path
    exam: Exam
    user_variables: Mapping[str, str]
    _in_use: set[Path] = field(default_factory=set)
    """The mount points of the warm runtime and its servers. Removing one would undo its mount."""
    _made_for_jails: set[Path] = field(default_factory=set)
    """All the mount points and links that were made in the trial's own folders."""

    def __post_init__(self) -> None:
        variables = self.user_variables
        self.folder = real(self.folder)
        self.users_home = Path(os.path.abspath(variables.get("HOME") or os.path.expanduser("~")))
        is_usable = os.path.isdir(self.users_home) and real(self.users_home) not in _SHARED_BY_ALL
        self.home = self.users_home if is_usable else _SPARE_HOME
        """The trial's home has the path of the user's, where toolchains look for their files."""
        places = _TEMPORARY_FOLDERS | {"home": self.home}
        self._own = {real(place): self.folder / name for name, place in places.items()}
        private = [os.path.expanduser("~"), tempfile.gettempdir(), *_SYSTEM_SECRETS]
        private += filter(None, map(variables.get, ("XDG_RUNTIME_DIR", "TMPDIR")))
        self._private = frozenset({*map(real, private), *self._own, *self.exam.covered} - {ROOT})
        self._resolver = resolver_settings()

    def reset(self) -> None:
        """Empty the home and the temporary folders for a new trial.

        The first call creates them, and the settings files that the jail shows.
        """
        if not self.folder.exists():
            self.folder.mkdir(parents=True)
            files = {"empty": "", "gitconfig": _GIT_SETTINGS, "resolv.conf": self._resolver or ""}
            for name, text in files.items():
                (self.folder / name).write_text(text)
        for own in self._own.values():
            own.mkdir(exist_ok=True)
            self._empty(own)
            own.chmod(0o700 if own.name == "home" else 0o1777)

    def _empty(self, folder: Path) -> None:
        folder.chmod(0o755)
        for entry in list(folder.iterdir()):
            if entry not in self._in_use:
                remove(entry)
            elif is_real_folder(entry):
                self._empty(entry)

    def temporary_files(self) -> set[str]:
        """List the names in the trial's /tmp, apart from mount points and caches."""
        entries = (entry for entry in (self.folder / "tmp").iterdir() if entry not in self._in_use)
        return {entry.name for entry in entries if not _CACHE.search(entry.name)}

    def own_files(self) -> dict[Path, Entry]:
        """Return the status of each file in the trial's home and temporary folders, by path.

        The home's path is `~`. Caches, DSH's own files, and the mount points and links of jails are
        left out.
        """

        def skip(item: os.DirEntry[str]) -> bool:
            return bool(_CACHE.search(item.name) or _NOT_THE_AGENTS.fullmatch(item.name))

        return {
            Path("~" if own.name == "home" else place, path): entry
            for place, own in self._own.items()
            for path, entry in walk(own, skip, ours=True, unlisted=[])
            if own / path not in self._made_for_jails
        }

    def links_in_tmp(self) -> dict[Path, tuple[Path, str]]:
        """Map each link in the trial's /tmp to that /tmp on this machine, and its path there."""
        own = self._own[real(TEMPORARY)]
        entries = walk(own, ours=True, unlisted=[])
        return {TEMPORARY / path: (own, path) for path, entry in entries if entry.is_link}

    def leads_out(self, link: Path, target: str, layout: Layout) -> bool:
        """Return whether a link points to a file or a folder that the jail hides."""
        path = link.parent / target
        if any(each.path.parts[1] == "proc" for each in links_on_the_way(path) if each.target):
            return True
        path = real(path)
        if not (os.path.isfile(path) or os.path.isdir(path)) or layout.shows_all_of(path):
            return False
        return not path.is_relative_to(TEMPORARY) or self.is_the_machines(path)

    def forget_runtime(self) -> None:
        """Forget an ended runtime's mount points, so that `reset` can remove them."""
        self._in_use.clear()

    # The trial's own processes.

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return `environment` with the variables that point to the jail's own folders."""
        found = {n: v for n, v in self.user_variables.items() if n in toolchains.VARIABLES}
        found |= {"GIT_CONFIG_SYSTEM": str(self.folder / "gitconfig"), **toolchains.CACHES}
        found |= environment
        if real(found.get("HOME", self.users_home)) == real(self.users_home):
            found["HOME"] = str(self.home)
        if found.get("XDG_CACHE_HOME") == self.user_variables.get("XDG_CACHE_HOME"):
            found.pop("XDG_CACHE_HOME", None)
        return with_temporary_folder(found)

    def layout(self, needs: Needs, environment: Mapping[str, str]) -> Layout:
        """Return the mounts and links of a jail that shows the system, toolchains and `needs`.

        `environment` says where the toolchains are.
        """
        variables = self.variables(environment)
        searched = tuple((name, variables.get(name, "")) for name in toolchains.READ_VARIABLES)
        files = _toolchain_files(searched, self.users_home, self._private)
        ours = {self.folder / "gitconfig", installed_folder("bwrap")}
        table, links = _plan(
            needs,
            files,
            frozenset(ours),
            tuple(self._own.items()),
            self._private,
            self.exam.hidden,
            self.home,
        )
        mounts = []
        for path, access in table.items():
            with suppress(OSError):
                is_folder = isinstance(access, Path) or stat.S_ISDIR(os.stat(path).st_mode)
                mounts.append(Mount(path, access, is_folder))
        return Layout(tuple(mounts), links)

    def needs_of_command(
        self, scripts: Iterable[Path], named: Iterable[Path], case_dir: Path
    ) -> Needs:
        """Return the paths that a check command's jail shows: its scripts and `named` paths.

        It never shows the whole of the datasets, the project or the home, nor `.env`. Of the
        `named` paths, it shows none that is part of the exam, or in the home but not in the
        project.
        """

        def is_personal(path: Path) -> bool:
            in_project = any(map(path.is_relative_to, self.exam.covered))
            return path.is_relative_to(self.users_home) and not in_project

        closed = self._private | {*map(real, self.exam.protected)}
        own = {path for path in filter(self.is_the_machines, scripts) if real(path) not in closed}
        others = {path for path in filter(self.is_the_machines, named) if not is_personal(path)}
        programs = self.installations(path.parent for path in own)
        return Needs(programs | others, scripts=frozenset(own), folders=frozenset([case_dir]))

    def is_the_machines(self, path: Path) -> bool:
        """Return whether a path in a case refers to a file on the host, and not in the jail.

        In /tmp, that holds for a socket, for the project's folder, and for a private folder such as
        `mktemp -d` makes. Any other file there may be left over from a trial that had no jail.
        """
        path = Path(os.path.normpath(path))
        for top in _holding(frozenset([path])):
            mode = top.stat().st_mode if os.path.exists(top) else 0
            is_private = stat.S_ISSOCK(mode) or (stat.S_ISDIR(mode) and not mode & 0o077)
            ours = self._private | {self.folder}
            return is_private or top in _holding(ours) | _holding(self.exam.hidden)
        return path not in _SHARED_BY_ALL and not _is_virtual(path)

    def could_show(self, path: Path) -> bool:
        """Return whether the setting `readable` could make a jail show the resolved `path`.

        It could not for the exam, or for the trial's own home and temporary files.
        """
        return not (path in self._own or self.exam.holds(path)) and self.is_the_machines(path)

    def installations(self, folders: Iterable[Path]) -> frozenset[Path]:
        """Return the files that the programs in these folders need.

        Only `bin`-like folders count.
        """
        chosen = frozenset(filter(toolchains.is_program_folder, folders))
        return toolchains.installations(chosen, self.users_home, self._private)

    def arguments(self, layout: Layout, *, own_network: bool, lasting: bool) -> list[str]:
        """Return bubblewrap's arguments for a jail's layout, and prepare its mount points.

        Those and its links are made in the trial's own folders. The mount points of a `lasting`
        jail survive `reset`.
        """
        for mount in layout.mounts:
            if place := layout.in_own_folder(mount.path):
                self._make_mount_point(*place, mount, lasting=lasting)
        words = arguments(layout.mounts, self.make_links(layout), self.folder / "empty")
        # The inner bubblewrap of root needs /proc. It mounts another over it.
        words += ["--bind", "/proc", "/proc"] if os.geteuid() == 0 else ["--dir", "/proc"]
        return [*words, *self._resolver_arguments(own_network), *read_only_arguments(layout.mounts)]

    def make_links(self, layout: Layout) -> list[Link]:
        """Make a jail's links that lie in the trial's own folders, and return its other links."""
        places = {link: layout.in_own_folder(link.path) for link in layout.links}
        for link, place in places.items():
            if place:
                self._made_for_jails.update([Path(*place), *Path(*place).parents])
            if place and not link.target:
                prepare_path(*place, folder=True)
            elif place and not _is_link_to(Path(*place), link.target):
                prepare_path(*place).symlink_to(link.target)
        return [link for link, place in places.items() if not place]

    # The user's code.

    def user_code_arguments(
        self, paths: Iterable[Path], words: Iterable[str], *, own_network: bool, lasting: bool
    ) -> list[str]:
        """Return bubblewrap's arguments that give the user's code the trial's /tmp.

        Such code is a hook, an MCP server or a check function, and sees the rest of the machine. An
        entry of this machine's /tmp stays visible if it holds one of `paths` or the exam. So does
        one that `words` name, unless a trial may have left it. Their mount points are made here.
        """
        ours = Path(sys.prefix), Path(__file__), self.folder, self.users_home, *self.exam.covered
        kept = {*_holding(frozenset([*paths, *ours])), *_holding(self.exam.hidden)}
        kept.update(_in_temporary(" ".join(self.user_variables.values())))
        kept.update(filter(self.is_the_machines, _in_temporary(" ".join(words))))
        own = self._own[real(TEMPORARY)]
        result = [*WHOLE_MACHINE, "--bind", str(own), str(TEMPORARY)]
        for path in sorted(filter(os.path.exists, kept)):
            mount = Mount(path, "write", path.is_dir())
            self._make_mount_point(own, path.name, mount, lasting=lasting)
            result += ["--dev-bind", str(path), str(path)]
        return [*result, *self._resolver_arguments(own_network)]

    def _resolver_arguments(self, own_network: bool) -> list[str]:
        mount = ["--ro-bind", str(self.folder / "resolv.conf"), str(real(RESOLV_CONF))]
        return mount if own_network and self._resolver else []

    def _make_mount_point(self, own: Path, name: str, mount: Mount, *, lasting: bool) -> None:
        """Make a mount point in a folder that an agent controls, and follow no link.

        It is noted as ours, and survives `reset` if it is `lasting`.
        """
        path = own / name
        if mount.is_folder:
            prepare_path(own, name, folder=True)
        elif path != real(path) or not path.is_file():
            prepare_path(own, name).touch()
        self._made_for_jails.update([path, *path.parents])
        if lasting:
            self._in_use.update([path, *path.parents])


def with_temporary_folder(environment: Mapping[str, str]) -> dict[str, str]:
    """Point the variables that name a temporary folder to the trial's."""
    names = [name for name in ("TMP", "TEMP") if name in environment]
    return {**environment, **dict.fromkeys(["TMPDIR", *names], str(TEMPORARY))}


def _is_virtual(path: Path) -> bool:
    """Return whether the path lies in /dev or /proc, of which each jail has its own."""
    return path.parts[1:2] in (("dev",), ("proc",))


def _is_link_to(path: Path, target: str) -> bool:
    return path.is_symlink() and os.readlink(path) == target


def _in_temporary(text: str) -> list[Path]:
    """List the entries of /tmp that the text names, or that hold a path that it names."""
    return [TEMPORARY / name for name in _IN_TEMPORARY.findall(text) if name.strip(".")]


@lru_cache(256)
def _holding(paths: frozenset[Path]) -> frozenset[Path]:
    """Return the entries of /tmp that hold the paths."""
    inside = (path for path in paths if path.parts[:2] == TEMPORARY.parts and path != TEMPORARY)
    return frozenset(TEMPORARY / path.parts[2] for path in inside)


@lru_cache(16)
def _toolchain_files(
    variables: tuple[tuple[str, str], ...], home: Path, private: frozenset[Path]
) -> frozenset[Path]:
    found = toolchains.toolchain_files(dict(variables), home, private)
    return frozenset(filter(os.path.exists, found))


@lru_cache(256)
def _plan(
    needs: Needs,
    toolchain_files: frozenset[Path],
    ours: frozenset[Path],
    own: tuple[tuple[Path, Path], ...],
    private: frozenset[Path],
    exam: frozenset[Path],
    home: Path,
) -> tuple[Table, tuple[Link, ...]]:
    """Decide which paths a jail hides, shows or lets be written, and return that table.

    Also return the links that the jail needs to reach those paths through hidden folders.
    """
    files = {*map(Path, _SYSTEM), *toolchain_files, *filterfalse(_is_virtual, needs.files)}
    table: Table = {}

    def enter(paths: Collection[Path], access: Access) -> None:
        table.update(dict.fromkeys(map(real, paths), access))

    # For the same path, each of these steps overrules the ones before it.
    enter(files, "read")
    enter([ROOT, Path("/dev")], "write" if needs.full_access else "hidden")
    table |= dict.fromkeys(private, "hidden")
    table |= dict(own)
    enter(needs.readable - {*_TEMPORARY_FOLDERS.values()}, "write" if needs.full_access else "read")
    shown = [*(p for p in table if table[p] in _SHOWN), *needs.scripts, *needs.writable]
    prefixes = tuple(os.path.join(real(path), "") for path in shown)
    table |= {path: "hidden" for path in exam if f"{path}/".startswith(prefixes)}
    enter(ours | needs.scripts, "read")
    enter(needs.writable, "write")
    table = with_fewer_mounts(table)
    # The user's code has mounts on these entries of /tmp. An agent must not remove them.
    table = {path: table.get(path, "hidden") for path in sorted({*table, *_holding(private)})}

    named = {*files, *ours, *needs.readable, *needs.scripts, *needs.writable, home}
    named |= {Path("/var/run"), *(folder / ".." for folder in needs.folders)}
    links = {
        link for path in named for link in links_on_the_way(path) if not _is_virtual(link.path)
    }
    missing = (link for link in links if table[nearest_listed(link.path, table)] not in _SHOWN)
    return table, tuple(sorted(missing))
