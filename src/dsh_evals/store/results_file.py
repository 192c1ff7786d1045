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


class SharedAssertions:
    """Most trials of a run repeat the same few results, which need be in memory only once."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], AssertionResult] = {}

    def within(self, trial: TrialResult) -> TrialResult:
        first = self._known.setdefault
        trial.assertions = [first(tuple(vars(each).values()), each) for each in trial.assertions]
        return trial


def parse(content: bytes) -> Any:
    """As `json.loads`, but a trial is a `TrialResult` already, and equal assertions are one."""
    shared = SharedAssertions()

    def compact(item: dict[str, Any]) -> object:
        if "traceId" in item:
            with suppress(ValueError):  # It is no trial, or the caller will say what is wrong.
                return shared.within(TrialResult.model_validate(item))
        return item

    return json.loads(content, object_hook=compact)
