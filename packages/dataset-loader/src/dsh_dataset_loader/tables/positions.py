"""How a cell is put into each part of a case, so that it never becomes more than text there.

A cell that is all of a pattern or of a reference's command is that pattern or command. Within
one, it is escaped, or refused if it cannot be.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..assertion import lines_of
from ..assertion_types import NEEDS_LIST, PROMPTFOO_TYPES, SCRIPTED
from ..cells import TextWithCells
from ..fields import inside_workspace
from ..reference import compilable
from ..scalars import as_typed
from ..workspace import image_name
from .comma_lists import comma_separated
from .template import Cells, Template

Filler = Callable[[Cells], Any]
Position = Callable[[Template], Filler]
KEY = "<key>"
"""Ends the path of a mapping's key, as opposed to its value."""

_WORDS_ONLY = re.compile(r"[\w@%+=:,./ -]*")
_GLOBS = {"exists", "absent", "unchanged", "onlyChanged"}
_TOOL_NAMES = {"allowed", "required", "forbidden", "sequence", "after", "allowToolErrors"}


def position_of(path: Sequence[Any]) -> Position:
    """`path` holds fields and keys. An assertion adds its type, and a reference's call its name."""
    match path:
        case ["assertions", _, *within]:
            return _in_assertion(within)
        case ["options", *within]:
            return _in_grading(within) or _text
        case ["workspace", "setup" | "teardown", *_]:
            return _COMMAND
        case ["workspace", "mcp_servers", *_]:
            return _never("an MCP server's settings", "write the cell to a file in `files`")
        case ["workspace", "files", _, "<key>"]:
            return _path
        case ["workspace", "env", _]:
            return _variable
        case ["workspace", "image"]:
            return _image
        case ["workspace", "files", _]:
            return _text
        case ["workspace", *_]:
            return _never("a container's paths", "give each such case an entry of its own")
        case ["user", "replies", _, "when"]:
            return _python_regex
        case ["reference", *within] | ["counterexamples", _, *within]:
            return _in_script(within)
        case ["vars", "prompt"] | ["metadata", "caseId" | "category"] | [*_, "<key>"]:
            return _text
        case ["vars" | "metadata", *_]:
            return _data
    return _text


def _in_script(path: Sequence[Any]) -> Position:
    match path:
        case [_, "calls", _, _, "reference", *within]:
            return _in_script(within)
        case [_, "calls", _, _, "capture", _]:
            return _python_regex
        case [_, "calls", _, "bash" | "pwsh", "arguments", "command"]:
            return _played_command
        case [_, "calls", _, _, "arguments", *_] if path[-1] != KEY:
            return _data
    return _text


def _in_assertion(path: Sequence[Any]) -> Position:
    kind = path[0].removeprefix("not-")
    match path[1:]:
        case ["members", _, *within]:
            return _in_assertion(within)
        case ["value", *_] if kind in SCRIPTED:
            return _SCRIPT
        case ["value", *_] if kind == "webhook":
            return _never("a webhook's address", "the webhook is sent `vars.row`")
        case ["value"] if kind == "regex":
            return _regex
        case ["value"] if kind in NEEDS_LIST:
            return _items
        case ["sees", *_]:
            return _seen
        case ["config", *within] if kind not in PROMPTFOO_TYPES:
            return _in_rules(kind, within)
        case ["value" | "config", *_] if path[-1] != KEY:
            return _data
    return _in_grading(path[1:]) or _text


def _in_grading(path: Sequence[Any]) -> Position | None:
    match path:
        case ["transform" | "context_transform" | "postprocess"]:
            return _SCRIPT
        case ["provider", *_]:
            return _never("a `provider`", "give each provider an entry of its own")
        case ["rubric_prompt", *_]:
            return _rubric_prompt
    return None


def _in_rules(kind: str, path: Sequence[Any]) -> Position:
    match [kind, *path]:
        case ["command", "run"]:
            return _COMMAND
        case ["harborReward", *_]:
            return _never("`harborReward`", "use a `command`, which gets $DSH_EVALS_ROW")
        case ["check", "vars", "prompt"]:
            return _text
        case ["command", "junit"] | ["command" | "files", _, _, "<key>"]:
            return _path
        case ["files", "matches", _] | ["toolBehavior", _, _, "matches", _]:
            return _regex
        case ["files", rule, *_] if rule in _GLOBS:
            return _glob
        case ["toolBehavior" | "executionHealth", rule, *_] if rule in _TOOL_NAMES:
            return _glob
        case ["toolBehavior", _, _, "name" | "<key>"]:
            return _glob
    return _text if path[-1] == KEY else _data


def _text(template: Template) -> Filler:
    return template.text


def _data(template: Template) -> Filler:
    return template.whole.data if template.whole and template.whole.loads else template.text


def _never(where: str, remedy: str) -> Position:
    def refuse(template: Template) -> Filler:
        written = template.placeholders[0].written
        raise ValueError(f"{written} cannot stand in {where}, where it is not text; {remedy}")

    return refuse


_COMMAND = _never("a command", "read $DSH_EVALS_ROW, or write the cell to a file in `files`")
_SCRIPT = _never("a script", "read `vars.row` from the script's `context`")


def _within(escape: Callable[[str], str]) -> Position:
    def filler(template: Template) -> Filler:
        return _data(template) if template.whole else lambda cells: template.text(cells, escape)

    return filler


def _checked(position: Position, check: Callable[[str], str]) -> Position:
    def filler(template: Template) -> Filler:
        fill = position(template)
        return lambda cells: check(str(fill(cells)))

    return filler


def _without_wildcards(cell: str) -> str:
    if not cell or re.search(r"[*?\[{},]", cell):
        raise ValueError(f"the cell {cell[:60]!r} would change the glob around it; rename it")
    return cell


def _words_only(cell: str) -> str:
    if not _WORDS_ONLY.fullmatch(cell):
        hint = "have the `write` tool put it into a file"
        raise ValueError(f"the shell would read the cell {cell[:60]!r} as code; {hint}")
    return cell


def _no_variable(text: str) -> str:
    if "\0" in text:
        raise ValueError("a variable cannot hold a NUL; remove it")
    if "$" in text or text.startswith("{"):
        raise ValueError(f"{text[:60]!r} could name a variable of yours; use `files` for it")
    return text


def _not_empty(pattern: str) -> str:
    if not pattern:
        raise ValueError("the pattern is empty, and would match anything; fill the cell")
    return compilable(pattern)


_regex = _within(re.escape)
_python_regex = _checked(_regex, _not_empty)
_glob = _within(_without_wildcards)
_seen = _checked(_glob, lambda glob: inside_workspace(glob.rstrip("/") or glob) and glob)
_played_command = _within(_words_only)
_path = _checked(_text, inside_workspace)
_image = _checked(_text, image_name)


def _variable(template: Template) -> Filler:
    return lambda cells: template.text(cells, _no_variable)


def _items(template: Template) -> Filler:
    """A list of texts. A cell that is all of it holds them as a list, in lines or with commas."""
    if not (whole := template.whole):
        items = [Template(item) for item in comma_separated(template.source)]
        return lambda cells: [item.text(cells) for item in items]

    def fill(cells: Cells) -> list[Any]:
        items = whole.data(cells) if whole.loads else whole.cell(cells)
        if not isinstance(items, list) and isinstance(items := lines_of(whole.text(cells)), str):
            items = comma_separated(items)
        return [TextWithCells.of(["", i]) if isinstance(i, str) else as_typed(i) for i in items]

    return fill


def _rubric_prompt(template: Template) -> Filler:
    """promptfoo renders it, so a cell goes in as a string of its template language."""

    def quoted(cell: str) -> str:
        escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
        return f'{{{{ "{escaped}" }}}}'

    try:
        json.loads(template.source)
    except ValueError:
        return lambda cells: template.text(cells, quoted)
    return lambda cells: template.text(cells, lambda cell: json.dumps(quoted(cell))[1:-1])
