"""Lists the folders that workspaces are copied from, and resets a workspace to such a fixture."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..errors import SetupError, TrialError
from .tree import Entry, Listing, Placement, copy_entry, file_digest, is_real_folder, remove, walk

MAX_FILES = 100_000
MAX_BYTES = 2**30
SKILL_FILE = "SKILL.md"

_LITTER = {"__pycache__", ".DS_Store", "Thumbs.db"}


def skipping(root: Path, protected: Collection[Path]) -> Callable[[os.DirEntry[str]], bool]:
    """Return a filter for `walk` that skips caches, and the `protected` paths under `root`.

    If there are such paths, it also skips `.git`, virtual environments and stored runs.
    """
    inside = {str(path) for path in protected if path.is_relative_to(root)}
    if inside:
        # The history would hold the datasets too.
        inside.add(str(root / ".git"))

    def skip(item: os.DirEntry[str]) -> bool:
        if item.name in _LITTER or item.path in inside:
            return True
        # The project's virtual environment holds the DSH runtime. A run holds earlier answers.
        return bool(inside) and (
            os.path.exists(os.path.join(item.path, "pyvenv.cfg")) or is_run_folder(item.path)
        )

    return skip


def exam_of_skill(folder: Path) -> list[Path]:
    """List a skill's `evals` and `.git` folders, if the folder is a skill that has `evals`."""
    if not (os.path.isfile(folder / SKILL_FILE) and os.path.isdir(folder / "evals")):
        return []
    return [path for name in ("evals", ".git") if os.path.exists(path := folder / name)]


@dataclass(frozen=True, eq=False)
class Fixture:
    """A folder that workspaces are copied from, as it was when it was listed."""

    root: Path
    entries: Listing
    _contents: dict[str, tuple[str, bool]] = field(default_factory=dict, repr=False)
    _private: Callable[[], Collection[Path]] = field(default=tuple, repr=False)

    @classmethod
    def load(
        cls,
        root: Path,
        protected: Collection[Path] = (),
        private: Callable[[], Collection[Path]] = tuple,
    ) -> "Fixture":
        """List a folder as a fixture, without caches and the `protected` paths.

        `private` returns resolved paths that count in the digest, but that no agent gets.
        Raises `SetupError` if the folder cannot be read, or as soon as it is seen to be too large.
        """
        entries, size = {}, 0
        real = root.resolve()
        try:
            if not root.is_dir():
                raise NotADirectoryError(0, "no such folder", root)
            for path, entry in walk(real, skipping(real, protected)):
                if entry.is_folder or entry.is_file or entry.is_link:
                    entries[path] = entry
                size += entry.size
                if len(entries) > MAX_FILES or size > MAX_BYTES:
                    raise SetupError(
                        f"the workspace {root} has more than {MAX_FILES:,} files or "
                        f"{MAX_BYTES >> 30} GiB; trim it, or fetch the bulk in `setup`"
                    )
        except OSError as error:
            raise SetupError.unreadable(error) from error
        return cls(root, entries, _private=private)

    @cached_property
    def digest(self) -> str:
        """A hash of the fixture's content, without its path.

        An unreadable file raises `OSError`.
        """
        files = {path: entry for path, entry in self.entries.items() if not entry.is_folder}
        for path in files.keys() - self._contents.keys():
            self._contents[path] = self._content(path, files[path])
        listed = sorted((path, *self._contents[path]) for path in files)
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()[:16]

    @cached_property
    def for_agent(self) -> "Fixture":
        """The fixture as an agent gets it, without private paths and the `evals` of any skill."""
        skills = [(self.root / path).parent for path in self.entries if path.endswith(SKILL_FILE)]
        exam = {path for skill in skills for path in exam_of_skill(skill)} - {self.root / ".git"}
        return self.without_private()._without([path.relative_to(self.root) for path in exam])

    def without_private(self) -> "Fixture":
        """Return the fixture without the private paths that lie inside it."""
        real = self.root.resolve()
        return self._without([p.relative_to(real) for p in self._private() if real in p.parents])

    def _without(self, paths: Collection[Path]) -> "Fixture":
        tops = tuple(f"{path.as_posix()}/" for path in paths)
        return self.only(lambda path: not f"{path}/".startswith(tops)) if tops else self

    def only(self, is_kept: Callable[[str], bool]) -> "Fixture":
        """Return a fixture with the paths for which `is_kept` is true."""
        kept = {path: entry for path, entry in self.entries.items() if is_kept(path)}
        return Fixture(self.root, kept, self._contents, self._private)

    @cached_property
    def copy_time_ns(self) -> int:
        """The modification time of every copied file, which is about that of the first copy.

        The originals' times differ from checkout to checkout, so an agent must not see them.
        It lies a second back, since Python's bytecode cache misses an edit in the same second.
        """
        return (int(time.time()) - 1) * 10**9

    def source(self, path: str) -> str:
        """Return the full path from which to copy a file of the fixture.

        Raises `TrialError` if the file has changed since the fixture's digest was taken.
        """
        source = f"{self.root}/{path}"
        if path not in self._contents:
            return source
        with suppress(OSError):
            now = Entry.of(os.lstat(source))
            if now == self.entries[path] or self._content(path, now) == self._contents[path]:
                return source
        raise _changed(Path(source))

    def placements(self) -> Iterator[Placement]:
        for path, entry in self.entries.items():
            if entry.is_folder:
                yield Placement(path, "folder")
            elif entry.is_link:
                yield Placement(path, "link", os.fsencode(os.readlink(self.source(path))))
            else:
                source = Path(self.source(path))
                yield Placement(path, "file", source, entry.writable_mode, self.copy_time_ns)

    def _content(self, path: str, entry: Entry) -> tuple[str, bool]:
        if entry.is_file:
            return file_digest(self.root / path), bool(entry.mode & 0o100)
        return os.readlink(self.root / path), False


class Fixtures:
    """The fixtures of a lab, each listed once."""

    def __init__(
        self, protected: Collection[Path], private: Callable[[], Collection[Path]]
    ) -> None:
        self._protected, self._private = protected, private
        self._loaded: dict[Path, Fixture] = {}
        self._lock = threading.RLock()

    def load(self, root: Path) -> Fixture:
        with self._lock:
            if root not in self._loaded:
                self._loaded[root] = Fixture.load(root, self._protected, self._private)
            return self._loaded[root]

    def find(self, root: Path, digest: str) -> Fixture:
        """Return any fixture with `digest`, loading `root` if needed, or raise `TrialError`."""
        with self._lock:
            if root in self._loaded and self._loaded[root].digest == digest:
                return self._loaded[root]
            copies = [each for each in self._loaded.values() if each.digest == digest]
            try:
                if not copies and self.load(root).digest != digest:
                    raise _changed(root)
            except SetupError as error:
                raise TrialError("FIXTURE", str(error)) from error
            return copies[0] if copies else self._loaded[root]


def _changed(path: Path) -> TrialError:
    return TrialError("FIXTURE", f"{path} has changed since the run was planned; run it again")


class WorkspaceFolder:
    """A slot's workspace. The folder itself stays, because a runtime's sandbox is fixed to it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.fixture: Fixture | None = None
        self.pristine: Listing = {}
        """The files as they were copied."""

    def reset(self, fixture: Fixture | None) -> None:
        """Make the workspace equal to a fresh copy of `fixture`, or empty if that is None.

        Only what the last trial touched is removed and copied again.
        """
        fixture = fixture and fixture.for_agent
        if not is_real_folder(self.root):
            remove(self.root)
            self.root.mkdir()
        self.root.chmod(0o755)
        known = self.pristine if fixture is self.fixture else {}
        self.fixture, self.pristine = fixture, {}
        try:
            present = dict(walk(self.root, ours=True))
        except OSError:  # The path is longer than the system allows.
            present = {item.name: Entry.of(item.lstat()) for item in self.root.iterdir()}
            known = {}
        intact: Listing = {}
        for path, entry in present.items():
            parent = path.rpartition("/")[0]
            if parent and parent not in intact:
                continue  # It was removed with its folder.
            if known.get(path) == entry:
                intact[path] = entry
            else:
                remove(self.root / path)
        if fixture:
            for path, entry in fixture.entries.items():
                if path not in intact:
                    target = f"{self.root}/{path}"
                    dated = entry._replace(mtime_ns=fixture.copy_time_ns)
                    copy_entry(fixture.source(path), target, dated)
                    intact[path] = Entry.of(os.lstat(target))
        self.pristine = intact


def is_run_folder(folder: str | Path, *, or_part_of_one: bool = False) -> bool:
    """Return whether a folder holds a run, whose earlier answers no workspace may get.

    A run has a manifest, and trials or results. With `or_part_of_one`, also accept a run that has
    only its manifest, or has lost it.
    """
    manifest = os.path.isfile(os.path.join(folder, "run.json"))
    results = os.path.isfile(os.path.join(folder, "results.json"))
    trials = os.path.isdir(os.path.join(folder, "trials"))
    if or_part_of_one:
        return manifest or (trials and results)
    return manifest and (trials or results)
