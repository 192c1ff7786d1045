"""Defines the base class of checks, their results, and helpers for wording the results.

A *check* is one assertion with its config. It holds one or more *rules*, and each rule is passed,
failed, or undecided when the evidence cannot tell. An undecided rule never passes.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from .evidence import Spot
from .trace import Record, ToolCall, Trace
from .workspace import Workspace

SHOWN_ITEMS = 8
SHOWN_OUTPUT = 1000
_SHOWN_CHARACTERS = 160
_LONGEST_ITEM = 600


class Rule(Record):
    """Holds the result of one rule of a check: passed, failed, or undecided (`passed` is None)."""

    metric: str
    """The rule's name, such as `dsh.cache.prefix`. Its metric is 1 if it passed, 0 if it failed."""
    passed: bool | None
    reason: str
    """What was seen."""
    evidence: list[Spot] = []
    """Where in the trace a failed rule was broken."""
    paths: list[str] = []
    """The workspace files that the rule objects to, if it did not pass."""

    def __str__(self) -> str:
        return f"{self.metric}: {'undecided: ' if self.passed is None else ''}{self.reason}"


class Finding(NamedTuple):
    """Holds the result of a rule before the rule is given its metric name."""

    passed: bool | None
    reason: str
    evidence: Sequence[Spot] = ()
    paths: Sequence[str] = ()

    def as_rule(self, metric: str) -> Rule:
        return Rule(metric=metric, **self._asdict())


class SeenFiles(Record):
    """Holds the workspace files that a judge is shown, and the globs that chose them."""

    globs: list[str]
    files: dict[str, str | None] = {}
    """Path to text, or to None for a binary file."""
    unmatched: list[str] = []
    gaps: list[str] = []
    """What is missing from `files`, and why."""


class Verdict(Record):
    """Holds the result of one check: the result of each rule, counts and warnings."""

    rules: list[Rule] = []
    counts: dict[str, float] = {}
    """Further metrics by name. They do not affect the status."""
    warnings: list[str] = []
    own_score: float | None = None
    """From a check that scores by itself."""
    seen: SeenFiles | None = None

    @property
    def passed(self) -> bool:
        return all(rule.passed for rule in self.rules)

    @property
    def failed(self) -> list[Rule]:
        """The rules that failed. Undecided rules are not included."""
        return [rule for rule in self.rules if rule.passed is False]

    @property
    def undecided(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.passed is None]

    @property
    def score(self) -> float:
        """The check's own score if it gave one, or else the share of its rules that passed.

        A verdict with no rules scores 1.
        """
        if self.own_score is not None:
            return self.own_score
        return sum(bool(rule.passed) for rule in self.rules) / len(self.rules) if self.rules else 1

    @property
    def metrics(self) -> dict[str, float]:
        """The verdict's metrics by name: 1 or 0 for each decided rule, and the counts."""
        decided = {rule.metric: int(rule.passed) for rule in self.rules if rule.passed is not None}
        return {**decided, **self.counts}

    @property
    def reason(self) -> str:
        """A text that explains the verdict by listing the rules that failed or are undecided.

        If every rule passed, the text gives the counts, or else the reason of each rule.
        """
        broken = [str(rule) for rule in (*self.failed, *self.undecided)]
        counted = [f"{name} = {count:g}" for name, count in self.counts.items()]
        return "; ".join(broken or counted or [rule.reason for rule in self.rules])


class Config(BaseModel):
    """Base class for a check's settings as a user writes them. An unknown key is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )


@dataclass(frozen=True)
class CheckInputs:
    """Lists the files and commands that a check depends on, for fingerprints and sandboxes."""

    paths: tuple[Path, ...] = ()
    """Files and folders that it reads. They are part of the exam."""
    commands: tuple[str, ...] = ()
    """Shell commands that it runs."""
    brings_files: bool = False
    """Whether it lays files over the workspace."""


class Check(Config):
    """Base class of all checks. A check grades one trial, and its fields are its `config`."""

    type: ClassVar[str]
    """The assertion type in a dataset. By default, the name of the class."""
    metrics: ClassVar[dict[str, str]] = {}
    """What each of its metrics means, for the manual. `<name>` marks a part that varies."""
    needs_workspace: ClassVar[bool] = False
    changes_workspace: ClassVar[bool] = False
    """Such checks run last, in the order written, and each sees what the earlier ones left."""
    reads_whole_container: ClassVar[bool] = False
    """Such a check cannot be run on a stored trial, of which only the workspace is kept."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.type = getattr(cls, "type", cls.__name__)

    def inputs(self) -> CheckInputs:
        """Return the files that the check reads and the commands that it runs."""
        return CheckInputs()

    @abstractmethod
    def evaluate(self, trace: Trace, workspace: Workspace | None = None) -> Verdict:
        """Grade one trial, and return a verdict with the result of each rule of the check.

        Stored and imported trials are evaluated too. `workspace` is None if the agent's files are
        not available. If `trace.gap()` gives a reason, a rule that the missing calls could change
        must be undecided. A rule about steps, and not calls, asks `trace.omission()` instead. In a
        run, an exception makes the check undecided.
        """

    @property
    def key(self) -> str:
        """A text that identifies the check, and is equal for checks of the same type and config."""
        # A fingerprint blanks the paths, even required ones, which pydantic would warn of.
        config = self.model_dump(mode="json", exclude_defaults=True, warnings=False)
        return f"{self.type} {json.dumps(config, sort_keys=True)}"


def _compilable(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from error
    return pattern


def one_or_many(value: object) -> object:
    """Wrap a single text in a list, and return any other value unchanged."""
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Regex = Annotated[Text, AfterValidator(_compilable)]
Texts = Annotated[list[Text], BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)]


def shorten(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    """Cut a text to `limit` characters plus an ellipsis, and replace what UTF-8 cannot encode."""
    shown = text if len(text) <= limit else f"{text[:limit]}…"
    # A file name that is not UTF-8 arrives with surrogates, which could not be stored.
    return shown.encode(errors="replace").decode()


def shorten_middle(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    """Shorten a text that is longer than `limit` by replacing its middle with an ellipsis.

    The end is kept, since a program's output usually ends with its error.
    """
    if len(text) > limit:
        text = f"{text[: limit // 3]}…{text[limit // 3 - limit :]}"
    return shorten(text, len(text))


def listing(items: list[str], empty: str = "none") -> str:
    """Join the first few items with commas for a message, and say how many more there are.

    Long items are shortened. Returns `empty` if there are no items.
    """
    more = f" and {len(items) - SHOWN_ITEMS} more" if len(items) > SHOWN_ITEMS else ""
    shown = ", ".join(shorten(item, _LONGEST_ITEM) for item in items[:SHOWN_ITEMS])
    return shown + more if items else empty


def describe(call: ToolCall) -> str:
    """Format a tool call for a message, as its name and the start of its arguments."""
    return f"{shorten(call.name)}({shorten(json.dumps(call.arguments, ensure_ascii=False))})"


def output_tail(output: str, empty: str = "; no output") -> str:
    """Format the end of a command's output to append to a message, or return `empty` if blank."""
    output = output.strip()
    cut = "…" if len(output) > SHOWN_OUTPUT else ""
    return f"; output:\n{cut}{output[-SHOWN_OUTPUT:]}" if output else empty
