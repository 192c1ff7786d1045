"""The two kinds of dataset file, as their authors write them."""

import re
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from .assertion import Assertion, load_provider, load_references, load_rubric_prompt
from .fields import (
    File,
    Folder,
    Label,
    MayBeEmpty,
    Section,
    Strict,
    Text,
    TextOrFile,
    WorkspacePath,
    folder_of,
    text_or_file,
)
from .reference import Reply

# Keys of a case that are easily indented one level too far, with the type that gives them away.
_CASE_KEYS: dict[str, type] = {
    "assert": object,
    "followUps": list,
    "workspace": dict,
    "limits": dict,
    "rehearse": dict,
}


def _refuse_case_keys(section: dict[str, Any]) -> None:
    for key, kind in _CASE_KEYS.items():
        if key in section and isinstance(section[key], kind):
            raise ValueError(f"`{key}` is indented under it; unindent it to the level of `vars`")


class Workspace(Section):
    """The files that a trial starts with."""

    source: Folder | None = Field(None, alias="from", description="Copied for every trial.")
    files: dict[WorkspacePath, TextOrFile] = Field({}, description="Path to text.")
    setup: Text | None = Field(None, description="A shell command, run before the agent.")
    teardown: Text | None = Field(None, description="A shell command, run whatever happened.")


class Limits(Section):
    """Over the whole session tree."""

    seconds: float | None = Field(None, gt=0, le=7 * 86_400)
    steps: int | None = Field(None, gt=0)
    tokens: int | None = Field(None, gt=0)


class Rehearse(Section):
    allow: list[Literal["noop", "echo"]] = Field([], description="Bad agents that may pass.")
    skip: bool = False


class Runtime(Section):
    patches: list[File] = Field([], description="DSH patch files that the domain needs.")
    fresh: bool = Field(False, description="A new runtime in each trial.")
    serial: bool = Field(False, description="One trial at a time.")


class Metadata(Section):
    """Other keys are kept, and reach promptfoo."""

    model_config = ConfigDict(extra="allow")

    case_id: Label | None = None
    category: Label | None = None

    @model_validator(mode="after")
    def _no_slips(self) -> "Metadata":
        if extra := self.model_extra:
            _refuse_case_keys(extra)
            for key in extra:
                if re.fullmatch(r"case[-_ ]?id", key, re.IGNORECASE):
                    raise ValueError(f"unknown key `{key}`; did you mean `caseId`?")
        return self


class Options(Section):
    """promptfoo's options for one test."""

    provider: Any = None
    rubric_prompt: Any = None
    factuality: dict[str, float] | None = None
    transform: str | None = None
    postprocess: str | None = None
    prefix: str = ""
    suffix: str = ""
    run_serially: bool = False
    disable_var_expansion: bool | None = None
    disable_conversation_var: bool | None = None
    disable_default_asserts: bool | None = None

    @field_validator("transform", "postprocess")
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


class _Shared(Strict):
    workspace: Workspace | None = None
    limits: Limits | None = None
    rehearse: Rehearse | None = None
    assertions: Annotated[list[Assertion], MayBeEmpty] = Field(default_factory=list, alias="assert")


class DefaultsFile(_Shared):
    """`_defaults.yaml`: what every case of a domain starts from."""

    runtime: Runtime | None = None


class CaseEntry(_Shared):
    """One task for the agent, and how to grade it."""

    description: Label | None = None
    metadata: Metadata | None = None
    vars: dict[str, Any] = Field(
        json_schema_extra={"properties": {"prompt": {"type": "string"}}, "required": ["prompt"]}
    )
    follow_ups: list[TextOrFile] = Field(default_factory=list, description="Later user turns.")
    reference: list[Reply] | None = Field(None, min_length=1)
    threshold: float | None = None
    options: Options | None = None

    @field_validator("vars")
    @classmethod
    def _has_a_prompt(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        _refuse_case_keys(given)
        variables = {name: text_or_file(value, info) for name, value in given.items()}
        prompt = variables.get("prompt")
        if prompt is not None and not isinstance(prompt, str):
            raise ValueError("`prompt` must be text; put it in quotes")
        if not prompt or prompt.isspace():
            raise ValueError("`prompt` is missing or empty; add the text that the agent gets")
        return {name: "" if value is None else value for name, value in variables.items()}

    @field_validator("follow_ups")
    @classmethod
    def _not_blank(cls, follow_ups: list[str]) -> list[str]:
        if not all(text.strip() for text in follow_ups):
            raise ValueError("a follow-up is empty; write it, or remove it")
        return follow_ups
