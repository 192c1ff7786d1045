"""Text from users and agents, made harmless for a terminal or a report."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TextIO

# Controls that move a cursor, reorder a line, or cannot stand in XML.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Shows each control character as its escape, such as `\\x1b`."""
    lines = text.replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), lines)


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def warn(text: str) -> None:
    _write(text, sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except BrokenPipeError:
        # The reader has left, as `head` does. That must not end a run or change its exit code.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_path(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def command_line(*words: str | Path) -> str:
    """A task's command, to paste into the shell that started this one."""
    installed = os.path.basename(sys.argv[0]).startswith("dsh-evals")
    program = "dsh-evals" if installed else "uv run invoke" if "UV" in os.environ else "invoke"
    return f"{program} {shlex.join(short_path(w) if isinstance(w, Path) else w for w in words)}"
