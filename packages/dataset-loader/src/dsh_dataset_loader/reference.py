"""A case's `reference`: a known-good solution, one item for each reply of the model."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from .fields import Label, Strict, Text, text_or_file


def _compilable(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern


class ReferenceCall(Strict):
    name: Text
    arguments: dict[str, Any] = {}
    capture: dict[str, Annotated[Text, AfterValidator(_compilable)]] = {}
    """Name to regex. What it finds in this call's result fills `{{ name }}` in later replies."""
    reference: list["Reply"] | None = Field(None, min_length=1)
    """The replies of the subagent that this call starts."""

    @model_validator(mode="after")
    def _starts_a_subagent(self) -> "ReferenceCall":
        if self.reference and not isinstance(self.arguments.get("prompt"), str):
            raise ValueError("a nested `reference` scripts a subagent; give `arguments.prompt`")
        return self


class Reply(Strict):
    """Tool calls, or an answer that ends the turn. With both, the text comes before the calls."""

    calls: list[ReferenceCall] = []
    answer: Annotated[Label, AfterValidator(text_or_file)] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> "Reply":
        if not self.calls and self.answer is None:
            raise ValueError("a reply needs `calls` or an `answer`")
        return self
