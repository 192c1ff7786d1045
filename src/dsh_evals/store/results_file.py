"""Writes and reads `results.json` a trial at a time, so that a large run is in memory only once."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .records import AssertionResult, TrialResult

_encode = json.JSONEncoder(
    ensure_ascii=False, default=lambda record: record.model_dump(mode="json")
).encode


def in_pieces(parts: Mapping[str, object]) -> Iterator[str]:
    """The text of one JSON object, with a line for each item of its lists."""
    for position, (name, part) in enumerate(parts.items()):
        yield f"{', ' if position else '{'}{_encode(name)}: "
        if isinstance(part, list) and part:
            yield from (f"{',' if n else '['}\n{_encode(item)}" for n, item in enumerate(part))
            yield "]"
        else:
            yield _encode(part)
    yield "}"


def parse(content: bytes) -> Any:
    """As `json.loads`, but a trial is a `TrialResult` already, and equal assertions are one."""
    known: dict[tuple[object, ...], AssertionResult] = {}

    def compact(item: dict[str, Any]) -> object:
        if "traceId" in item:
            with suppress(ValueError):  # It is no trial, or the caller will say what is wrong.
                trial = TrialResult.model_validate(item)
                trial.assertions = [
                    known.setdefault(tuple(vars(each).values()), each) for each in trial.assertions
                ]
                return trial
        return item

    return json.loads(content, object_hook=compact)
