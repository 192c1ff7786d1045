"""Finds the calls of a trial that went wrong, and the line of an output that names the error."""

import re

from dsh_assertions import Trace
from dsh_assertions.check import shorten
from dsh_assertions.trace import Record

_MOST_OF_A_TOOL = 3
_LONGEST_LINE = 300
_READ_CHARACTERS = 4000
_LAST_LINES = 4
_EXIT_CODE = re.compile(r"\[exit code: -?[1-9]\d*\]\s*\Z")
_SHELL_NOTES = ("[stderr]", "(no output)")
_EXCEPTION = r"\b(?:[A-Z]\w*)?(?:Error|Exception)"
# A list of tests goes on after "), ", and pytest ends a line that it cut with three dots.
_EXCEPTIONS = [
    re.compile(rf"{_EXCEPTION}(?: \[\w+\])?: (?!.*\.\.\.$)(?:(?!\), ).)+"),
    re.compile(rf"{_EXCEPTION}$"),
    re.compile(r"\Afatal: .+"),
]
_COMPLAINTS = [
    re.compile(r"(?i)error:|fatal|panic|not found|no such|denied|refused|cannot|unable|timed out"),
    re.compile(r"(?i)error|fail"),
]


class FailedCall(Record):
    """Records a tool call that gave an error, or a shell command that did not exit with 0."""

    tool: str
    """The tool's name."""
    error: str
    """The line of its result that names the error."""
    is_tool_error: bool
    """False for a shell command's exit code."""
    worked_later: bool
    """Whether a later call of the same tool worked."""


def failed_calls(trace: Trace | None) -> list[FailedCall]:
    """Return the last few failed calls of each tool in a trace, each with a different error.

    A shell command that did not exit with 0 counts as failed. A tool's latest failure comes first.
    """
    found: dict[str, dict[str, FailedCall]] = {}
    worked: set[str] = set()
    for call in reversed(trace.calls() if trace else []):
        if call.result is None:
            continue
        output, has_exit_code = _EXIT_CODE.subn("", call.result.text[-_READ_CHARACTERS:])
        if not (has_exit_code or call.result.is_error):
            worked.add(call.name)
        elif len(own := found.setdefault(call.name, {})) < _MOST_OF_A_TOOL:
            failed = FailedCall(
                tool=shorten(call.name),
                error=error_line(output),
                is_tool_error=bool(call.result.is_error),
                worked_later=call.name in worked,
            )
            own.setdefault(failed.error, failed)
    return [each for own in found.values() for each in own.values()]


def error_line(output: str) -> str:
    """Return the line of a program's output that best names its error.

    That is the last exception or `fatal:` line, or else one of the last lines that sounds like an
    error, or else the last line.
    """
    lines = [line.strip() for line in reversed(output[-_READ_CHARACTERS:].splitlines())]
    lines = [line for line in lines if line and line not in _SHELL_NOTES]
    raised = (found[0] for pattern in _EXCEPTIONS for found in map(pattern.search, lines) if found)
    last = lines[:_LAST_LINES]
    complaints = (line for pattern in _COMPLAINTS for line in last if pattern.search(line))
    return shorten(next(raised, "") or next(complaints, "") or next(iter(lines), ""), _LONGEST_LINE)
