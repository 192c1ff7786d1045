"""Defines the settings of one agent, as `config/candidate.yaml` gives them."""

import glob
import json
import os
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from dsh_assertions.check import Config, Text

from ..files.fixture import SKILL_FILE
from ..secrets.environment import references
from ..secrets.trial_variables import written_secrets
from .recording import ReplaySettings


def _relative_to_file(path: Path, info: ValidationInfo) -> Path:
    return _as_named(path, info).resolve()


def _as_named(path: Path, info: ValidationInfo) -> Path:
    """Return the full path of a file that a candidate file names, relative to that file.

    It keeps its links, unless it has a `..`. Raises `ValueError` if the file does not exist.
    """
    found = (Path((info.context or {}).get("folder", ".")) / path.expanduser()).absolute()
    if not os.path.exists(found):
        raise ValueError(f"{found.resolve()} does not exist; paths are relative to this file")
    return found.resolve() if ".." in found.parts else found


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is a file; name a folder")
    return path


_Existing = Annotated[Path, AfterValidator(_relative_to_file)]
_Folder = Annotated[_Existing, AfterValidator(_folder)]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


_Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]


def _scalar_as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int) else value


_VariableName = Annotated[str, Field(pattern=r"^[^=\s\x00]+$")]
_VariableText = Annotated[
    str,
    Field(pattern=r"^[^\x00]*$"),
    BeforeValidator(_scalar_as_text, json_schema_input_type=str | int | bool),
]


def _normalised_version(written: str) -> str:
    try:
        return str(Version(written))
    except InvalidVersion:
        raise ValueError("it must be one exact version, such as 0.2.1rc2") from None


def _skill_folders(patterns: list[Path], info: ValidationInfo) -> list[Path]:
    """Return the skill folders that paths or globs name. A link keeps its own name.

    Raises `ValueError` for a glob with no match, a folder with no SKILL.md, or two skills of one
    name.
    """
    base, found = Path((info.context or {}).get("folder", ".")).absolute(), {}
    for pattern in (str(each.expanduser()) for each in patterns):
        names = [pattern]
        if glob.has_magic(pattern) and not (base / pattern).exists():
            names = sorted(glob.glob(pattern, root_dir=base))
            if not (names := [name for name in names if (base / name).is_dir()]):
                raise ValueError(f"{pattern} matches no folder; paths are relative to this file")
        for name in names:
            folder = _folder(_as_named(Path(name), info))
            if not (folder / SKILL_FILE).is_file():
                raise ValueError(f"{folder} has no {SKILL_FILE}; name only the folders of skills")
            found[folder.resolve()] = folder
    _require_distinct("skills", (folder.name for folder in found.values()))
    return list(found.values())


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {kind} are named {name}; rename one, or leave it out")
        seen.add(name)


class McpServer(Config):
    """An MCP server that speaks over its standard streams. It never runs in a jail or container."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")
    """The server's name, of up to 32 letters, digits, `_` and `-`. Its tools are called
    `mcp__<name>__<tool>`.
    """
    command: Annotated[_VariableText, Field(min_length=1)]
    """The program to start. A relative path is relative to `cwd`."""
    args: list[_VariableText] = []
    """The program's arguments."""
    env: dict[_VariableName, _VariableText] = {}
    """Further variables for the server. `${NAME}` is taken from your environment or `.env`. It is
    masked, and does not reach the agent.
    """
    cwd: _Folder = Path()
    """The folder in which the server runs, relative to this file."""

    @model_validator(mode="before")
    @classmethod
    def _set_cwd(cls, written: Any) -> Any:
        """Fill in the default `cwd`, so that a copy in another process has the same folder."""
        return {"cwd": ".", **written} if isinstance(written, dict) else written

    @model_validator(mode="after")
    def _files_exist(self) -> "McpServer":
        for word in (self.command, *self.args[:1]):
            if word.startswith(("./", "../")) and not os.path.exists(self.cwd / word):
                missing = os.path.normpath(self.cwd / word)
                raise ValueError(f"{missing} does not exist; paths are relative to this file")
        return self

    @property
    def named_values(self) -> list[tuple[str, str]]:
        """The words of the server's command line, also paired with their flags or names."""
        words = [self.command, *self.args]
        flagged = [(flag, word) for flag, word in pairwise(words) if flag[:1] == "-" != word[:1]]
        return [*(("", word) for word in words), *flagged, *(w.partition("=")[::2] for w in words)]

    @property
    def files(self) -> list[Path]:
        """The existing files that the server's command line names by a relative path."""
        words = (word for word in (self.command, *self.args) if not os.path.isabs(word))
        return [Path(os.path.normpath(self.cwd / w)) for w in words if os.path.isfile(self.cwd / w)]


class Model(Config):
    """Describes the model and its endpoint. The `*Env` keys name variables, and hold no secret."""

    name_env: Text = "CANDIDATE_MODEL_NAME"
    """The variable that holds the model's name. Name other variables to give each candidate its own
    model.
    """
    base_url_env: Text = "CANDIDATE_BASE_URL"
    """The variable that holds the endpoint's address."""
    api_key_env: Text = "CANDIDATE_API_KEY"
    """The variable that holds the endpoint's key."""
    api: Literal["openai-completions", "openai-responses", "anthropic-messages"] = (
        "openai-completions"
    )
    """The API that the endpoint speaks."""
    compat: dict[str, JsonValue] = {}
    """DSH's switches for the endpoint, laid over `supportsDeveloperRole: false` and
    `maxTokensField: max_tokens`. `thinkingFormat`, such as `deepseek` or `qwen`, says how the
    endpoint is told to think. With it and no `reasoningEffort`, thinking is on, at `high` if the
    format needs a level.
    """
    headers: dict[str, str] = {}
    """Further HTTP headers for each request. `{{ env.NAME }}` is filled in."""
    input: list[Literal["text", "image"]] = Field(["text"], min_length=1)
    """What the model can read. The tool `read_image` needs `[text, image]`."""
    context_window: _Positive | None = None
    """The model's context window, in tokens. The default is DSH's. DSH keeps 4,096 tokens of it
    free, and lowers the cap on a reply to fit the rest.
    """
    retries: int = Field(5, ge=0)
    """How often DSH repeats a failed request. 0 also turns off the waiting under a rate limit."""
    wait_seconds: Annotated[float, BeforeValidator(_not_boolean)] = Field(300, ge=0, le=7 * 86_400)
    """How long a request waits under a rate limit while no other request succeeds."""

    @property
    def header_variables(self) -> list[str]:
        return [name for value in self.headers.values() for name in references(value)]

    @property
    def rate_limit_seconds(self) -> float:
        return self.wait_seconds if self.retries else 0


class Limits(Config):
    """Limits one trial, counting the agent and all its subagents together."""

    seconds: float = Field(600, gt=0, le=7 * 86_400)
    """The agent's time, without the hooks and the time spent waiting for the endpoint."""
    steps: _Positive = 200
    """The number of model replies."""
    tokens: _Positive | None = None
    """The input and output tokens, cached input included. By default there is no limit. If it is
    set and a reply has no token count, the trial gets a warning.
    """


class Price(Config):
    """Gives the price of a million tokens, in any one currency."""

    input: float = Field(ge=0)
    """The price of a million input tokens."""
    cached: float | None = Field(None, ge=0)
    """The price of a million cached input tokens. The default is the price of `input`."""
    output: float = Field(ge=0)
    """The price of a million output tokens."""


class EvalData(Config):
    """Sets how much of a trace is stored, and which further values are masked."""

    max_string_length: _Positive = 1024
    """The most characters of a tool's argument that promptfoo's viewer shows. If you write this
    key, it also cuts the results, the reasoning and the system prompt in the stored trace, and
    leaves out the tools' descriptions.
    """
    max_tool_calls: _Positive = 100
    """The most tool calls that promptfoo's viewer lists. The run folder keeps every call."""
    max_sessions: _Positive = 50
    """The most sessions that promptfoo's viewer lists."""
    max_warnings: _Positive = 20
    """The most warnings that are stored for a trial."""
    max_summary_items: _Positive = 50
    """The most items in each other list of promptfoo's viewer, such as the changed files."""
    additional_secret_keys: list[Text] = []
    """Further names whose values are masked, beside `password`, `token` and the like."""
    additional_secret_paths: list[Text] = []
    """Dotted paths into a tool call's arguments whose values are masked, such as `auth.*.pin`."""
    raw_events: bool = False
    """Also store DSH's own events. Only the configured keys are masked in them, so the run warns.
    """


class Candidate(Config):
    """Configures one agent. The default file is `config/candidate.yaml`."""

    label: Text | None = None
    """The candidate's name in the results. The default is the file's name."""
    profile: Text = "sdk"
    """The DSH profile."""
    provider: Text | None = None
    """The DSH route to use when the model has no address. The default is that of the DSH home."""
    patches: list[_Existing] = []
    """DSH patch files, relative to this file. They are applied in order. A patch that names an
    unknown row is refused.
    """
    skills: Annotated[list[Path], AfterValidator(_skill_folders)] = []
    """Folders that hold a `SKILL.md`, or globs of such folders, relative to this file. They join
    the skills of the DSH home and of `~/.agents`.
    """
    mcp_servers: list[McpServer] = []
    """MCP servers whose tools the agent gets."""
    cwd: _Folder | None = None
    """A folder, relative to this file, that is copied as the workspace of each case with no
    `workspace.from`. The default is an empty folder. If it holds the project, then `.env`, files
    such as `.env.local`, the datasets, the runs, `.git` and virtual environments are left out.
    """
    dsh_bin: _Existing | None = None
    """Your own `dsh` program, relative to this file. It cannot be used with `dshVersion`."""
    dsh_version: Annotated[str, AfterValidator(_normalised_version)] | None = None
    """A release of DSH, such as `0.2.2rc2`, which is installed into the cache. The default is the
    release that dsh-evals pins.
    """
    dsh_home: _Folder | None = None
    """The DSH home to read, relative to this file. The default is `$DSH_HOME`, or else `~/.dsh`."""
    process_cwd: _Folder | None = None
    """The working directory of DSH's own process, relative to this file. DSH loads a `.env` that it
    finds there. The default is a private folder.
    """
    reasoning_effort: Text | None = None
    """How hard the model thinks. An endpoint takes `off`, `minimal`, `low`, `medium`, `high`,
    `xhigh` or `max`.
    """
    max_tokens: _Positive | None = None
    """The cap on each reply. By default, DSH asks an endpoint for 32,768. If the first request does
    not fit the model, the trial is an error.
    """
    initialize_timeout_ms: _Positive = 60_000
    """How long DSH may take to start, in milliseconds."""
    request_timeout_ms: _Positive = 300_000
    """How long a reply may take to begin, or may stay silent, before the request fails. In
    milliseconds.
    """
    shutdown_timeout_ms: int = Field(1000, ge=0)
    """How long DSH may take to stop, in milliseconds."""
    inherit_env: bool | None = None
    """`true` gives the agent and each `command` all of your variables, except the model keys.
    `false` withholds even DSH's own variables that change the prompt or the tools.
    """
    env: dict[_VariableName, _VariableText] = {}
    """Variables for the agent and each `command`. A value `${NAME}` or `${NAME:-default}` is taken
    from your environment or `.env`, and is masked.
    """
    eval_data: EvalData = Field(default_factory=EvalData)
    """How much of a trace is kept, and what else is masked."""
    model: Model = Field(default_factory=Model)
    """The model's endpoint, and how to talk to it."""
    instructions: str | None = None
    """Text that is added to the system prompt as it is written, or a `file://` relative to this
    file.
    """
    permission_mode: Literal["read-only", "workspace-write", "danger-full-access"] = (
        "workspace-write"
    )
    """DSH's permission mode. It wins over the DSH home and `DSH_PERMISSION_MODE`. If you leave it
    out, your `patches` or the `profile` may choose the mode. Only this key widens the jail.
    """
    sandbox: Literal["jail", "none"] | None = None
    """`none` runs the agent without the jail. By default, a machine that has no jail refuses to
    call a model, but can still rehearse. `jail` requires the jail for a rehearsal too. A case with
    an image always runs in its container.
    """
    readable: list[Annotated[Path, AfterValidator(_as_named)]] = []
    """Further files and folders that the jail shows, read-only. They are relative to this file.
    Their names are part of the fingerprint, and their content is not.
    """
    in_place: bool = False
    """Run in `cwd` itself and not in a copy, one trial at a time. Nothing is deleted between
    trials. Cases that bring files are refused, and a file that was only touched counts as changed.
    """
    limits: Limits = Field(default_factory=Limits)
    """Limits on each trial. A domain or a case may override them."""
    price: Price | None = None
    """What the model costs. Without it, costs are unknown."""
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    """Settings for `--replay`."""

    @model_serializer(mode="wrap")
    def _keep_mode_unwritten(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Serialise the candidate, without `permissionMode` if that was not set.

        In a copy, the patches may then still choose the mode.
        """
        unwritten = "permission_mode" not in self.model_fields_set
        left_out = ("permission_mode", "permissionMode") if unwritten else ()
        return {name: value for name, value in dump(self).items() if name not in left_out}

    @field_validator("instructions")
    @classmethod
    def _text_or_file(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is None or not text.startswith("file://"):
            return text
        path = _relative_to_file(Path(text.removeprefix("file://").strip()), info)
        try:
            return path.read_text(encoding="utf-8-sig")
        except (UnicodeDecodeError, OSError):
            raise ValueError(f"{path} is not a UTF-8 text file; save it as UTF-8") from None

    @field_validator("in_place")
    @classmethod
    def _requires_cwd(cls, in_place: bool, info: ValidationInfo) -> bool:
        if in_place and info.data.get("cwd", ...) is None:
            raise ValueError("it runs in `cwd`; set that too")
        return in_place

    @field_validator("patches", "skills", "mcp_servers", mode="before")
    @classmethod
    def _may_be_empty(cls, items: Any) -> Any:
        return items or []

    @field_validator("mcp_servers")
    @classmethod
    def _distinct_servers(cls, servers: list[McpServer]) -> list[McpServer]:
        _require_distinct("servers", (server.name for server in servers))
        return servers

    @property
    def envs(self) -> list[dict[str, str]]:
        """The candidate's `env`, and the `env` of each of its MCP servers."""
        return [self.env, *(server.env for server in self.mcp_servers)]

    @property
    def written_secrets(self) -> frozenset[str]:
        """The secrets that are written out in `env` and `mcpServers`."""
        named = [item for env in self.envs for item in env.items()]
        named += [item for server in self.mcp_servers for item in server.named_values]
        return written_secrets(named, self.eval_data.additional_secret_keys)
