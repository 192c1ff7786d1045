"""One item of an `assert` list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from . import assertion_types as types
from .document import read_document
from .faults import nearest
from .fields import FILE, Strict, existing_folder, folder_of, locate, read_text

_OLDER_SPELLING = re.compile(r"file://(?:.*[/\\])?assertions\.js:(\w+)")
_SCRIPT = re.compile(r"(file://.+\.(?:[cm]?[jt]s|py|rb))(:[\w.:]+)?")
_DATA_SUFFIXES = (".json", ".yaml", ".yml")


def script_path(value: object) -> Path | None:
    """The file behind a loaded `file://script.js:function` value."""
    found = _SCRIPT.fullmatch(value) if isinstance(value, str) else None
    return Path(found[1].removeprefix(FILE)) if found else None


def load_references(value: Any, folder: Path) -> Any:
    """Make a script's path absolute, and put the content of any other file in its place."""
    if isinstance(value, list):
        return [load_references(item, folder) for item in value]
    if not isinstance(value, str) or not value.startswith(FILE):
        return value
    if script := _SCRIPT.fullmatch(value):
        return f"{FILE}{locate(script[1], folder)}{script[2] or ''}"
    if value.endswith(_DATA_SUFFIXES):
        return read_document(locate(value, folder)).top.at(0).value
    return read_text(value, folder).strip()


def load_provider(provider: Any, folder: Path) -> Any:
    """Resolve the files that a grading provider refers to."""
    provider = load_references(provider, folder)
    if not isinstance(provider, dict):
        return provider
    if "apiKey" in provider:
        raise ValueError("promptfoo would store `apiKey` in clear; use `apiKeyEnvar: NAME`")
    return {key: load_provider(item, folder) for key, item in provider.items()}


def load_rubric_prompt(prompt: Any, folder: Path) -> Any:
    loaded = load_references(prompt, folder)
    return json.dumps(loaded) if isinstance(loaded, dict) else loaded


class Assertion(Strict):
    """One of ours, with its rules in `config`, or one of promptfoo's."""

    type: str = Field(json_schema_extra={"enum": [*sorted(types.ALL_TYPES)]})
    value: Any = None
    config: dict[str, Any] | None = None
    threshold: float | None = None
    weight: float | None = Field(None, ge=0)
    metric: str | None = None
    provider: Any = None
    rubric_prompt: Any = None
    transform: str | None = None
    context_transform: str | None = None
    normalize_unicode: bool | Literal["NFC", "NFD", "NFKC", "NFKD"] | None = None
    members: list["Assertion"] | None = Field(None, alias="assert")
    """The assertions of an `assert-set`."""

    @property
    def base_type(self) -> str:
        return self.type.removeprefix("not-")

    @property
    def is_ours(self) -> bool:
        return self.type in types.OWN_TYPES

    @property
    def needs_model(self) -> bool:
        return self.base_type in types.JUDGED or self.base_type in types.OTHER_MODEL

    def leaves(self) -> Iterator["Assertion"]:
        yield from self.members or [self]

    @staticmethod
    def type_of(raw: object) -> str:
        """The type of an assertion that is not validated yet, in either spelling."""
        if not isinstance(raw, dict):
            return ""
        if raw.get("type") == "javascript":
            older = _OLDER_SPELLING.fullmatch(str(raw.get("value")))
            if older and older[1] in types.OLDER_NAMES:
                return older[1]
        return str(raw.get("type"))

    @model_validator(mode="before")
    @classmethod
    def _newer_spelling(cls, raw: Any) -> Any:
        kind = cls.type_of(raw)
        older = kind in types.OLDER_NAMES and kind != raw["type"]
        return {**raw, "type": kind, "value": None} if older else raw

    @field_validator("type")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in types.ALL_TYPES:
            meant = nearest(name, types.ALL_TYPES)
            ours = ", ".join(types.OWN_TYPES)
            hint = f"did you mean `{meant}`?" if meant else f"use {ours}, or one of promptfoo's"
            raise ValueError(f"unknown assertion type `{name}`; {hint}")
        return name

    @field_validator("value", "transform", "context_transform")
    @classmethod
    def _files(cls, value: Any, info: ValidationInfo) -> Any:
        return load_references(value, folder_of(info))

    @field_validator("rubric_prompt")
    @classmethod
    def _rubric_prompt(cls, value: Any, info: ValidationInfo) -> Any:
        return load_rubric_prompt(value, folder_of(info))

    @field_validator("provider")
    @classmethod
    def _provider(cls, value: Any, info: ValidationInfo) -> Any:
        return load_provider(value, folder_of(info))

    @field_validator("config")
    @classmethod
    def _overlay(cls, config: dict[str, Any] | None, info: ValidationInfo) -> Any:
        if info.data.get("type") == "command" and config and isinstance(config.get("from"), str):
            return {**config, "from": str(existing_folder(config["from"], folder_of(info)))}
        return config

    @model_validator(mode="after")
    def _can_decide(self) -> "Assertion":
        if problem := self._set_problem() or self._value_problem():
            raise ValueError(problem)
        return self

    def _set_problem(self) -> str | None:
        if self.type != "assert-set":
            return None if self.members is None else "only `assert-set` takes `assert`; unindent it"
        if not self.members:
            return "`assert-set` is empty; list its assertions under `assert`"
        for member in self.members:
            if member.type in ("assert-set", "executionHealth", *types.COMPARING):
                return f"`{member.type}` cannot be inside `assert-set`; move it to the top level"
        return None

    def _value_problem(self) -> str | None:
        kind, value = self.base_type, self.value
        if self.is_ours:
            unused = self.model_dump(exclude_none=True).keys() - {
                "type",
                "config",
                "metric",
                "weight",
            }
            return f"{kind} takes its rules in `config`; remove `{min(unused)}`" if unused else None
        if kind in types.NEEDS_THRESHOLD and self.threshold is None:
            return f"{kind} needs a `threshold`; add one"
        empty = value is None or (value in ("", []) and kind != "equals")
        if empty and (
            kind in types.NEEDS_VALUE or (kind == "llm-rubric" and not self.rubric_prompt)
        ):
            return f"{kind} needs a `value`; add one, in quotes if it starts with `#`"
        if kind in types.NEEDS_TEXT and (isinstance(value, bool | list | dict)):
            return f"the `value` of {kind} must be text; put it in quotes"
        return None
