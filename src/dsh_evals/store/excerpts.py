"""Makes the short excerpts of a trial's tool calls and results, by which failures are grouped."""

import json
import re
import sys
from typing import Annotated

from pydantic import AfterValidator

from dsh_assertions import Trace
from dsh_assertions.check import shorten
from dsh_assertions.trace import ToolCall

_LINES_AT_EACH_END = 5
_LONGEST_CALL = 160
_LONGEST_RESULT = 240
_READ_CHARACTERS = 1000
_CUT_WORD = re.compile(r"(?<![\w+/=.-])[\w+/=.-]*…\Z", re.ASCII)
_MARKUP = re.compile(
    r"<(path|type|skill_resources)>[^<]*</\1>|</?(?:content|skill_\w+)\b[^<>]*>"
    r"|\[stderr\]|\(no output\)|\(End of file[^)]*\)"
)
"""What DSH puts around the results of its own tools."""

Excerpts = Annotated[str, AfterValidator(sys.intern)]
"""A resume or a regrade reads each grade several times, and the copies then share one text."""


def call_excerpts(trace: Trace | None, workspace: str | None) -> str:
    """Return a line for each of a trace's first and last calls, with its tool and arguments."""
    calls = trace.calls() if trace else []
    return _excerpts(list(map(_as_text, calls)), workspace, _LONGEST_CALL)


def result_excerpts(trace: Trace | None, workspace: str | None) -> str:
    """Return a line for each of a trace's first and last tool results, with its start."""
    results = (call.result for call in (trace.calls() if trace else []) if call.result)
    texts = [_MARKUP.sub(" ", result.text[:_READ_CHARACTERS]) for result in results]
    return _excerpts(texts, workspace, _LONGEST_RESULT)


def _as_text(call: ToolCall) -> str:
    """Return a tool call's name and the values of its arguments, without its `description`."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {"": call.arguments}
    values = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in arguments.items()
        if name != "description"
    )
    return " ".join([call.name, *values])[:_READ_CHARACTERS]


def _excerpts(texts: list[str], workspace: str | None, longest: int) -> str:
    """Shorten the first and last distinct texts to one line each, with paths made relative.

    A word that was cut is left out, since masking would not recognise a part of a secret.
    """
    kept = list(dict.fromkeys(texts))
    del kept[_LINES_AT_EACH_END:-_LINES_AT_EACH_END]
    relative = (text.replace(f"{workspace}/", "") if workspace else text for text in kept)
    lines = (_CUT_WORD.sub("", shorten(" ".join(text.split()), longest)) for text in relative)
    return "\n".join(filter(None, lines))
