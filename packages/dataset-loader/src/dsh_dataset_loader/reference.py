"""A case's `reference`: a known-good solution, one item for each reply of the model."""

import re
from typing import Any

from pydantic import Field, field_validator, model_validator

from .fields import Label, Strict, Text


class ReferenceCall(Strict):
    name: Text
    arguments: dict[str, Any] = {}
    capture: dict[str, Text] = {}
    """Name to regex. What it finds in this call's result fills `{{ name }}` in later replies."""
    reference: list["Reply"] | None = Field(None, min_length=1)
    """The replies of the subagent that this call starts."""

    @field_validator("capture")
    @classmethod
    def _compilable(cls, capture: dict[str, str]) -> dict[str, str]:
        for name, pattern in capture.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"`{name}` is not a valid regular expression: {error}") from None
        return capture

    @model_validator(mode="after")
    def _starts_a_subagent(self) -> "ReferenceCall":
        if self.reference and not isinstance(self.arguments.get("prompt"), str):
            raise ValueError("a nested `reference` scripts a subagent; give `arguments.prompt`")
        return self


class Reply(Strict):
    """Tool calls, or an answer that ends the turn. With both, the text comes before the calls."""

    calls: list[ReferenceCall] = []
    answer: Label | None = None

    @model_validator(mode="after")
    def _says_something(self) -> "Reply":
        if not self.calls and self.answer is None:
            raise ValueError("a reply needs `calls` or an `answer`")
        return self
