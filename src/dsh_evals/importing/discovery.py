"""Finds the logs and transcripts under `--from`, and reads them one at a time.

A file of transcripts has one on each line, or one JSON document for them all.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from dsh_assertions.check import listing
from dsh_provider.dsh.log_replay import replay
from dsh_provider.dsh.payloads import storable
from dsh_provider.dsh.session_logs import SessionLog, SessionLogs, logs_beside, sessions_of
from dsh_provider.files.fixture import is_run_folder
from dsh_provider.imported import busy_seconds
from dsh_provider.lines import UnreadableError, read_lines

from ..errors import RefusalError
from ..text import command_line, plural, short_path
from .found import Found
from .harbor_trials import is_harbor_trial, read_harbor_trial
from .json_files import TOO_LONG, document_lines, parse_json
from .trajectories import files_named_in, with_referenced_files
from .transcripts import EXPECTED, is_transcript, read_record

MAX_TRACES = 20_000

# With the number or the date that a rotated log gets.
_DATA = re.compile(r".+\.(?:json|jsonl|ndjson)(?:[.-]\d[\d_-]*)?(?:\.(?:gz|zstd?))?", re.IGNORECASE)
_NEVER = {".git", "node_modules", ".venv", "__MACOSX"}
_BY_LINE = {".jsonl", ".ndjson"}
_FIRST_LINES = 50
_CONVERT = (
    "it is a session file of {}; make ATIF of it with Harbor's converter, "
    "`harbor.agents.installed.{}.convert_trajectory`, and import that"
)


class _NoTranscriptError(Exception):
    """Raised for a file that is valid JSON, but holds no transcript."""


class LogFiles:
    """Iterates over the traces under a path. Refuses a path that is unfit or holds too many."""

    def __init__(self, source: Path) -> None:
        self._source, self._base = source, source if source.is_dir() else source.parent
        self._unlisted: list[Found] = []
        self._others: list[str] = []
        self._empty_sessions = 0
        self.harbor_trials: list[Path] = []
        self._parts: set[Path] = set()
        """The files that a trajectory names as its continuation or its subagent."""
        if not (source.is_dir() or source.is_file()):
            cause = "is no regular file" if source.exists() else "does not exist"
            raise RefusalError(f"{short_path(source)} {cause}; name a file or a folder of logs")
        if is_run_folder(source):
            again = command_line("export", "--run", source)
            raise RefusalError(f"{short_path(source)} is a run already; to get files: {again}")
        kinds = {file: SessionLog.at(file) for file in self._files()}
        self.logs = [log for log in kinds.values() if log]
        self._transcripts = [file for file, log in kinds.items() if log is None]
        self._sessions = SessionLogs(self.logs, logs_beside(source))
        self._require_room(size := len(self._sessions.roots) + len(self.harbor_trials))
        for file in self._transcripts:
            self._require_room(size := size + _count_records(file, self._parts))

    def __iter__(self) -> Iterator[Found]:
        for number, found in enumerate(self._read(), 1):
            self._require_room(number)
            yield found

    @property
    def notes(self) -> list[str]:
        """The notes on the sessions and files that were left out. Read them after the iteration."""
        notes = []
        if self._empty_sessions:
            notes.append(
                f"Left out {plural(self._empty_sessions, 'session')} in which nothing was said."
            )
        if others := self._others:
            files = plural(len(others), "file")
            notes.append(f"Passed over {files} with no transcript: {listing(others)}.")
        return notes

    def _read(self) -> Iterator[Found]:
        yield from self._unlisted
        for log in self._sessions.roots:
            if (replayed := replay(log, self._sessions)) is None:
                self._empty_sessions += 1
                continue
            attempt = replayed.attempt
            if attempt.trace and (seconds := busy_seconds(attempt.trace)) is not None:
                attempt.seconds = max(seconds - replayed.outage_seconds, 0)
            yield Found(self._name(log.path), attempt, storable(log.id), replayed.models)
        for folder in self.harbor_trials:
            yield read_harbor_trial(folder, self._name(folder))
        jobs, used = {folder.parent for folder in self.harbor_trials}, set[Path]()
        # Parts come last, by when the trajectory that names them has used them.
        for file in sorted(self._transcripts, key=lambda file: file.resolve() in self._parts):
            try:
                if file.resolve() not in used:
                    yield from _read_file(file, self._name(file), used)
            except _NoTranscriptError:
                self._others += [] if file.parent in jobs else [self._name(file)]

    def _files(self) -> Iterator[Path]:
        def unlisted(error: OSError) -> None:
            why = f"cannot list it: {error.strerror}"
            self._unlisted.append(Found.unreadable(self._name(Path(error.filename)), why))

        if self._source.is_file():
            yield self._source
            return
        seen = set()
        for name, folders, files in os.walk(self._source, onerror=unlisted, followlinks=True):
            folder = Path(name)
            if folder.resolve() in seen or is_run_folder(folder):
                folders.clear()
            elif is_harbor_trial(folder, files):
                self.harbor_trials.append(folder)
                folders.clear()
            elif sessions := sessions_of(folder):
                folders[:] = [sessions.name]
            else:
                folders[:] = sorted(set(folders) - _NEVER)
                paths = (folder / file for file in sorted(files) if _DATA.fullmatch(file))
                # A broken link is named as unreadable. A pipe would never end.
                yield from (path for path in paths if path.is_file() or not path.exists())
            seen.add(folder.resolve())

    def _name(self, path: Path) -> str:
        name = (
            path.resolve().name if path == self._base else path.relative_to(self._base).as_posix()
        )
        return str(storable(name))

    def _require_room(self, traces: int) -> None:
        if traces > MAX_TRACES:
            raise RefusalError(
                f"{short_path(self._source)} holds more than {MAX_TRACES:,} traces; "
                "split it, and import each part"
            )


def _read_file(path: Path, name: str, used: set[Path]) -> Iterator[Found]:
    """Yield an imported trace for each record of a file, with an error for an unreadable one.

    The other files of a trajectory are read with it, and added to `used`. Raise
    `_NoTranscriptError` if the file is empty, or is a JSON document with no transcript.
    """
    by_line = bool(_BY_LINE.intersection(suffix.lower() for suffix in path.suffixes))
    try:
        document = parse_json(_whole(path, by_line=by_line))
    except UnreadableError as error:
        yield Found.unreadable(name, str(error))
    except _ByLineError:
        yield from _lines(path, name)
    except ValueError as error:
        yield from _lines(path, name) if by_line else [Found.unreadable(name, str(error))]
    else:
        own = {path.resolve()}
        records = list(_records(with_referenced_files(document, path.parent, own), name))
        used |= own if len(own) > 1 else set()
        if not any(is_transcript(record) for record, _ in records):
            raise _NoTranscriptError
        yield from (read_record(*each) for each in records)


def _count_records(path: Path, parts: set[Path]) -> int:
    """Count a file's lines that look like JSON records, without parsing them.

    Counting stops once it passes `MAX_TRACES`. The files that a trajectory refers to are added to
    `parts`.
    """
    found = 0
    with suppress(UnreadableError):
        for line in read_lines(path):
            found += line is None or (line.startswith(b"{") and line.rstrip().endswith(b"}"))
            parts.update(files_named_in(line or b"", path.parent))
            if found > MAX_TRACES:
                break
    return found


class _ByLineError(Exception):
    """Raised for a file that is not one JSON document, and must be read line by line."""


def _whole(path: Path, *, by_line: bool) -> bytes:
    """Return a file's bytes, or raise `_ByLineError` if it is to be read line by line.

    `by_line` says that its name suggests JSONL. Even such a file may spread one record over many
    lines. An empty file raises `_NoTranscriptError`. Without `by_line`, a file that is too long or
    cannot be read raises `UnreadableError`.
    """
    content, filled = bytearray(), 0
    try:
        for line in document_lines(path, f"{TOO_LONG}; write one record on each line, as JSONL"):
            filled += bool(line.strip())
            if filled == 2 and line.strip() and _is_json(bytes(content)):
                raise _ByLineError
            content += line
    except UnreadableError:
        if by_line:
            raise _ByLineError from None
        raise
    if not filled:
        raise _NoTranscriptError
    if by_line and filled == 1:
        raise _ByLineError
    return bytes(content)


def _lines(path: Path, name: str) -> Iterator[Found]:
    if advice := _other_agents_session(path):
        yield Found.unreadable(name, advice)
    elif not _holds_a_transcript(path):
        # One fault of the file says more than a fault for each of its lines.
        first = next(_each_line(path, name))
        why = first.attempt.error.message if first.attempt.error else EXPECTED
        yield Found.unreadable(first.origin, f"no line of the file is a transcript: {why}")
    else:
        yield from _each_line(path, name)


def _other_agents_session(path: Path) -> str | None:
    """Return advice on converting a session file of Claude Code or Codex, or None for any other."""
    with suppress(UnreadableError):
        for line in islice(filter(None, read_lines(path)), _FIRST_LINES):
            with suppress(ValueError):
                match parse_json(line):
                    case {"sessionId": _, "type": "user" | "assistant", "message": dict()}:
                        return _CONVERT.format("Claude Code", "claude_code.ClaudeCode")
                    case {"type": "session_meta" | "response_item", "payload": dict()}:
                        return _CONVERT.format("Codex", "codex.Codex")
    return None


def _each_line(path: Path, name: str) -> Iterator[Found]:
    lines = read_lines(path)
    for number in count(1):
        origin = f"{name}:{number}"
        try:
            line = next(lines)
            if line is None:
                raise ValueError(TOO_LONG)
            records = list(_records(parse_json(line), origin)) if line.strip() else []
        except StopIteration:
            return
        except UnreadableError as error:
            yield Found.unreadable(origin, f"nothing is read from here on: {error}")
        except ValueError as error:
            yield Found.unreadable(origin, str(error))
        else:
            yield from (read_record(*each) for each in records)


def _holds_a_transcript(path: Path) -> bool:
    with suppress(UnreadableError):
        for line in filter(None, read_lines(path)):
            with suppress(ValueError):
                if any(is_transcript(record) for record, _ in _records(parse_json(line), "")):
                    return True
    return False


def _records(value: Any, origin: str) -> Iterator[tuple[Any, str]]:
    if isinstance(value, list) and value and not is_transcript(value):
        yield from ((item, f"{origin}[{index}]") for index, item in enumerate(value))
    else:
        yield value, origin


def _is_json(content: bytes) -> bool:
    try:
        parse_json(content)
    except ValueError:
        return False
    return True
