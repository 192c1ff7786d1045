"""Shortens what the agent wrote in a request to promptfoo, for a judge that it does not fit.

The rubric and the case's variables stay whole.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dsh_dataset_loader.assertion_types import TRACED

from ..judge_evidence import LEAST_SHOWN, SMALLEST_LIMIT, without_middle
from .evidence import Json

SHORTENED = "the middle of the agent's longest texts was left out to fit the judge's window"


def shorter_requests(request: Json) -> Iterator[Json]:
    """Yield copies of a request, in each of which the agent's longest text is a third as long.

    They end before the judge would see too little for its fail to count.
    """
    most = max(map(len, _agents_texts(request)))
    while (most := most // 3) >= LEAST_SHOWN:
        shorter = _with_texts(request, partial(without_middle, most=most))
        if sum(map(len, _agents_texts(shorter))) < SMALLEST_LIMIT:
            return
        yield shorter


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def _agents_texts(request: Json) -> list[str]:
    texts: list[str] = []

    def note(text: str) -> str:
        texts.append(text)
        return text

    _with_texts(request, note)
    return texts


def _with_texts(request: Json, change: Callable[[str], str]) -> Json:
    """Return a copy of a request, with `change` applied to each answer, reply and call in it."""

    def changed(value: Any) -> Any:
        new = change(text := as_text(value))
        return value if new == text else new

    def with_output(holder: Json) -> Json:
        return holder | {"output": changed(holder["output"])}

    def of_span(span: Json) -> Json:
        attributes = {name: changed(text) for name, text in span["attributes"].items()}
        return span | {"name": changed(span["name"]), "attributes": attributes}

    if "outputs" in request:
        return request | {"outputs": list(map(changed, request["outputs"]))}
    kind, test = request["assertion"]["type"].removeprefix("not-"), request["test"]
    copy = request | {"response": with_output(request["response"])}
    if kind in TRACED and (trace := request.get("trace")):
        copy["trace"] = trace | {"spans": list(map(of_span, trace["spans"]))}
    if kind == "conversation-relevance" and isinstance(test["vars"].get("_conversation"), list):
        turns = [
            with_output(turn) if isinstance(turn, dict) and "output" in turn else turn
            for turn in test["vars"]["_conversation"]
        ]
        copy["test"] = test | {"vars": test["vars"] | {"_conversation": turns}}
    return copy
