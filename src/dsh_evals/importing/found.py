"""Holds one imported trace before it is checked or masked, and chooses its case id."""

import hashlib
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dsh_assertions import ModelError, Verdict
from dsh_provider import Attempt
from dsh_provider.dsh.log_replay import UNREADABLE
from dsh_provider.secrets.masking import Masker

_LONGEST = 120


def _fields(names: str, **nested: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), True) | nested


# The fields that a trace's digest covers. Case ids are made from it, so never add or remove one.
_USAGE = _fields("input cached output total")
_ERROR = _fields("code message")
_MESSAGES = {"__all__": _fields("text source after_steps time")}
_CALL = _fields("id name arguments masked time", result=_fields("text is_error code time"))
_STEP = _fields(
    "text reasoning replied ended failed_attempts start end questions",
    calls={"__all__": _CALL},
    usage=_USAGE,
)
_TURN = _fields(
    "outcome", inputs=_MESSAGES, context=_MESSAGES, steps={"__all__": _STEP}, error=_ERROR
)
_SESSION = _fields(
    "id parent_id tools parameters system_prompt tool_definitions status stop_reason hooks "
    "complete",
    turns={"__all__": _TURN},
    overhead=_USAGE,
)
_DIGESTED = _fields(
    "verdicts verdicts_before_error failed_in_turns guards changes turn_changes user hooks "
    "warnings seconds workspace retried retried_usage raw_events",
    trace=_fields(
        "complete_tree external_subagents tokens_totalled limit", sessions={"__all__": _SESSION}
    ),
    error=_ERROR,
)


@dataclass
class HarborTrial:
    """Holds what Harbor recorded about a trial beside its trace, such as its task and reward."""

    task: str
    dataset: str | None
    agent: str
    model: str | None
    options: dict[str, Any]
    """The agent's further settings, such as its `kwargs`."""
    checksum: str = ""
    """Harbor's digest of the task."""
    reward: Verdict | None = None
    cost: float | None = None
    why_no_trace: str | None = None
    """Why its trajectory could not be read. Its trace is then empty."""


@dataclass
class Found:
    """Holds one imported trace as an attempt, with the place where it was found."""

    origin: str
    """Its file, and its place in that."""
    attempt: Attempt
    own_id: str | None = None
    models: set[str] = field(default_factory=set)
    harbor: HarborTrial | None = None

    @classmethod
    def unreadable(cls, origin: str, why: str, own_id: str | None = None) -> "Found":
        """Return an entry for an unreadable record, which counts as an error in the run."""
        return cls(origin, Attempt(error=ModelError(code=UNREADABLE, message=why)), own_id)

    def digest(self) -> str:
        """Return a SHA-256 of the imported attempt, which is stable when traces gain a field."""
        return hashlib.sha256(self.attempt.model_dump_json(include=_DIGESTED).encode()).hexdigest()

    @property
    def prompt(self) -> str:
        turns = self.attempt.trace.root.turns if self.attempt.trace else []
        return next((m.text for turn in turns for m in turn.inputs if m.source == "user"), "")


class CaseIds:
    """Gives each imported trace a case id that no other case of the run has."""

    def __init__(self, masker: Masker) -> None:
        self.repeated: list[str] = []
        """The ids that more than one trace gave as its own."""
        self._masker = masker
        self._taken: set[str] = set()
        self._of_tasks: dict[tuple[str | None, str], str] = {}
        self._numbers: dict[str, count[int]] = {}

    def claim(self, found: Found, content_digest: str) -> str:
        """Reserve and return a case id for an imported trace.

        Only the trials of one Harbor task share an id.
        """
        if not found.harbor:
            return self._unused(found, content_digest)
        if (task := (found.harbor.dataset, found.harbor.task)) not in self._of_tasks:
            self._of_tasks[task] = self._unused(
                found, hashlib.sha256(f"{task}".encode()).hexdigest()
            )
        return self._of_tasks[task]

    def _unused(self, found: Found, content_digest: str) -> str:
        """Reserve and return a new case id: the trace's own, or one made from its content or file.

        The id is masked and shortened, and gets a suffix if it is taken. An id that the trace gave
        and that was taken is noted in `repeated`.
        """
        given = found.own_id or (content_digest[:12] if found.attempt.trace else found.origin)
        name = " ".join("".join(c if c.isprintable() else " " for c in given).split())
        name = self._masker.text(name).replace("[masked]", "masked")[:_LONGEST]
        if name != given:
            name = f"{name}-{hashlib.sha256(given.encode()).hexdigest()[:8]}".lstrip("-")
        if name in self._taken and found.own_id:
            self.repeated.append(name)
            name = f"{name}-{content_digest[:8]}"
        unique = name
        while unique in self._taken:
            unique = f"{name}-{next(self._numbers.setdefault(name, count(2)))}"
        self._taken.add(unique)
        return unique
