"""Validates YAML against a pydantic model, and words each error for the file's author."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .document import Key, Place, read_document
from .faults import DatasetError, Fault, suggest

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "string_type": "text; put it in quotes",
    "list_type": "a list; start each item with `- `",
    **dict.fromkeys(("dict_type", "model_type"), "a mapping of keys to values"),
}


def validate(model: type[Model], place: Place, faults: list[Fault]) -> Model | None:
    """The value at `place` as a `model`, or None after adding to `faults`.

    Validators find the file's folder as `folder` in their context.
    """
    value = {} if place.value is None else place.value
    try:
        return model.model_validate(value, context={"folder": place.document.file.parent})
    except ValidationError as invalid:
        for error in invalid.errors():
            faults.append(place.at(*error["loc"]).fault(_explain(model, error)))
        return None


def read_model(model: type[Model], file: Path) -> tuple[Model, Place]:
    """Read a file that holds one mapping, with the rules and messages of a dataset."""
    document = read_document(file)
    faults, place = document.faults, document.top.at(0)
    if len(document.roots) > 1:
        faults.append(document.top.at(1).fault("a second `---` section; join it to the first"))
    result = validate(model, place, faults)
    if result is None or faults:
        raise DatasetError(faults)
    return result, place


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    path, kind = error["loc"], error["type"]
    name = ".".join(key for key in path if isinstance(key, str) and key != "[key]")
    if kind == "extra_forbidden":
        return f"unknown key `{path[-1]}`; {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    if kind == "missing":
        return f"`{name}` is missing; add it"
    if kind == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
        return f"`{name}`: {problem}" if name else problem
    subject = f"`{name}`" if name else "this"
    if error["input"] is None:
        return f"{subject} is empty; give it a value, or remove it"
    seen = json.dumps(error["input"], ensure_ascii=False, default=str)[:60]
    if kind in _EXPECTED:
        return f"{subject} is {seen}, but must be {_EXPECTED[kind]}"
    return f"{subject} is {seen}; {error['msg'][0].lower()}{error['msg'][1:]}"


def _keys_at(model: type[BaseModel], path: Sequence[Key]) -> set[str]:
    schema = model.model_json_schema()

    def alternatives(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        yield node
        for option in node.get("anyOf", []):
            yield from alternatives(option)

    nodes = list(alternatives(schema))
    for key in path:
        inner = [n.get("items") or n.get("properties", {}).get(key, {}) for n in nodes]
        nodes = [option for node in inner for option in alternatives(node)]
    return {key for node in nodes for key in node.get("properties", {})}
