"""Builds a case: merges in its domain's defaults, fills its variables, and derives its id."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from .assertion import CHECK, Assertion, function_rules, lines_of, value_problem
from .assertion_types import NEEDS_LIST, OWN_TYPES
from .document import Place, Row
from .entries import (
    BadReply,
    CaseEntry,
    DefaultsFile,
    FollowUp,
    Limits,
    Metadata,
    Options,
    Rehearse,
    Replay,
    Reply,
    Runtime,
    User,
)
from .faults import PartsError
from .variables import fill, is_placeholder, list_named
from .workspace import Workspace

HEALTH = "executionHealth"
REWARD = "harborReward"

_RUN_NO_COMMAND = set(OWN_TYPES) - {"command"}
_Section = TypeVar("_Section", bound=BaseModel)
_MAX_ID_LENGTH = 100
# Punctuation that tells two descriptions apart, as symbols do: `C#` and `C`.
_MEANINGFUL_IN_ID = "#%&*@"


@dataclass(frozen=True, slots=True)
class Case:
    """Holds one task for an agent and its assertions, with defaults merged in and vars filled."""

    id: str
    domain: str
    category: str | None
    description: str
    prompt: str
    follow_ups: list[str]
    vars: dict[str, Any]
    metadata: dict[str, Any]
    assertions: list[Assertion]
    """One `executionHealth`, then the domain's others, then the case's."""
    threshold: float | None
    options: Options
    workspace: Workspace
    limits: Limits
    runtime: Runtime
    rehearse: Rehearse
    reference: list[Reply] | None
    place: Place
    """Where the case stands, for messages about it."""
    defaults_place: Place | None = None
    reference_workspace: Workspace | None = None
    """What the reference starts from, where it is given more than an agent is."""
    hidden: tuple[Path, ...] = ()
    """A Harbor task's tests and solution, which are part of the exam."""
    counterexamples: dict[str, list[BadReply]] = field(default_factory=dict)
    """By name, work that is known to be bad."""
    user: User | None = None
    must_pass: bool = False
    row: Row | None = None
    """The row of a table that it was made from."""
    replay: Replay = field(default_factory=Replay)
    new_sessions: tuple[int, ...] = ()
    """The follow-ups that open a new session, by their place from 0."""
    expected_skills: list[str] | None = None
    evals: Path | None = None
    """The `evals.json` that it was made from, or the skill's `evals` folder that holds it."""
    reward_decides: bool = False
    """Whether it is a Harbor task, which no limit fails. Its last assertion is the reward."""
    health_decides: bool = True
    """If not, its `executionHealth` only reports."""

    @property
    def file(self) -> Path:
        """The YAML file that holds the case, or that names the case's table."""
        return self.place.document.named_in or self.place.document.file

    @property
    def needs_model(self) -> bool:
        """Whether a model grades any of the case's assertions."""
        return any(leaf.needs_model for leaf in self.leaves())

    def row_for_commands(self) -> str | None:
        """Return the case's table row as JSON, for the case's hooks and commands to read.

        Returns None if the case has no row, or runs no hook and no command.
        """
        if not self.row:
            return None
        runs = any(leaf.is_ours and leaf.type not in _RUN_NO_COMMAND for leaf in self.leaves())
        if runs or self.workspace.setup or self.workspace.teardown:
            return json.dumps(self.row.cells, ensure_ascii=False)
        return None

    def envs(self) -> list[dict[str, str]]:
        """Return the `env` mappings of the case's workspace and of its Harbor verifiers."""
        rewards = (leaf.config or {} for leaf in self.leaves() if leaf.type == REWARD)
        return [*self.workspace.envs, *(config.get("env", {}) for config in rewards)]

    def leaves(self) -> Iterator[Assertion]:
        """Yield every assertion, with the members of an `assert-set` in place of the set."""
        for assertion in self.assertions:
            yield from assertion.leaves()

    def place_of(self, assertion: Assertion) -> Place:
        """Return the YAML file and line of an assertion, in the case or in its domain's defaults.

        If the assertion is not found, or is the `executionHealth`, the case's place is returned.
        """
        owners = filter(None, (self.defaults_place, self.place))
        items = [item for owner in owners for item in owner.at("assert").items()]
        places = [place for place in items if Assertion.type_of(place.value) != HEALTH]
        for own, place in zip(self.assertions[1:], places, strict=False):
            if own is assertion:
                return place
            for index, member in enumerate(own.members or []):
                if member is assertion:
                    return place.at("assert", index)
        return self.place


class CaseBuilder:
    """Builds the cases of one domain."""

    def __init__(self, domain: str, defaults: DefaultsFile, place: Place | None = None) -> None:
        self.domain, self._defaults_place = domain, place
        self._workspace = defaults.workspace or Workspace()
        self._limits = defaults.limits or Limits()
        self._rehearse = defaults.rehearse or Rehearse()
        self._user, self._must_pass = defaults.user, bool(defaults.must_pass)
        self._expected_skills = defaults.expected_skills
        self._runtime = defaults.runtime or Runtime()
        self._replay = defaults.replay or Replay()
        self._options, self._metadata = Options(), Metadata()
        self._assertions = [*defaults.assertions, Assertion(type=HEALTH)]

    def must_pass(self, entry: CaseEntry) -> bool:
        """Return the entry's `mustPass`, or the domain's default if the entry has none."""
        return self._must_pass if entry.must_pass is None else entry.must_pass

    def build(self, entry: CaseEntry, place: Place) -> Case:
        """Build a `Case` from a dataset entry, with the domain's defaults and the vars filled in.

        An entry without an id or a description gets a derived one. Raises `ValueError` for a fault
        that shows only once the parts are put together.
        """
        metadata, options = entry.metadata or self._metadata, entry.options or self._options
        others = {name: value for name, value in entry.vars.items() if name != "prompt"}
        prompt = options.prefix + fill(entry.vars["prompt"], others) + options.suffix
        if not prompt.strip():
            raise ValueError("the prompt is empty once its vars are filled; give them a value")
        if options.disable_default_asserts and any(a.type != HEALTH for a in self._assertions):
            hint = "remove it, or move the case to another domain"
            raise ValueError(f"`disableDefaultAsserts` cannot turn off _defaults.yaml; {hint}")
        workspace = self._workspace.overridden_by(entry.workspace)
        if problems := list(workspace.keys_without_effect()):
            raise PartsError(problems)
        variables = {**entry.vars, "prompt": prompt}
        user = _override(self._user, entry.user) if self._user else entry.user
        turns = list(enumerate(entry.follow_ups))
        new_sessions = tuple(n for n, t in turns if isinstance(t, FollowUp) and t.new_session)
        if new_sessions and user and user.instructions:
            hint = "remove one of the two"
            raise ValueError(f"with `user.instructions`, no follow-up has a `newSession`; {hint}")
        skills = self._expected_skills if entry.expected_skills is None else entry.expected_skills
        description = entry.description or title_of(prompt)
        case_id = metadata.case_id or derived_id(
            self.domain, place.document.file, entry.description or prompt
        )
        labels = {"caseId": case_id, "category": metadata.category, "domain": self.domain}
        health = next(a for a in (*entry.assertions, *self._assertions) if a.type == HEALTH)
        rest = [a for a in (*self._assertions, *entry.assertions) if a.type != HEALTH]
        return Case(
            id=case_id,
            domain=self.domain,
            category=metadata.category,
            description=description,
            prompt=prompt,
            follow_ups=[
                fill(t.prompt if isinstance(t, FollowUp) else t, variables) for _, t in turns
            ],
            new_sessions=new_sessions,
            expected_skills=skills,
            vars=variables,
            metadata=(metadata.model_extra or {}) | {k: v for k, v in labels.items() if v},
            assertions=[_filled(assertion, variables) for assertion in (health, *rest)],
            threshold=entry.threshold,
            options=options,
            workspace=workspace,
            limits=_override(self._limits, entry.limits),
            runtime=self._runtime,
            replay=self._replay,
            rehearse=_override(self._rehearse, entry.rehearse),
            reference=entry.reference,
            counterexamples=entry.counterexamples,
            user=user and user.filled(variables),
            must_pass=self.must_pass(entry),
            place=place,
            defaults_place=self._defaults_place,
        )


def title_of(prompt: str) -> str:
    """Return the first 80 characters of a prompt on one line, as a case's description."""
    return " ".join(prompt.split(maxsplit=80)[:80])[:80]


def _override(base: _Section, given: _Section | None) -> _Section:
    if given is None:
        return base
    return base.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})


def _filled(assertion: Assertion, variables: dict[str, Any]) -> Assertion:
    """Return the assertion with the case's vars filled in, and a check's config completed.

    A check's `turn`, and a `check` function's script and vars, are added to its config. Raises
    `ValueError` if the filled value is unusable.
    """
    if assertion.members:
        members = [_filled(member, variables) for member in assertion.members]
        assertion = assertion.model_copy(update={"members": members})
    if assertion.is_ours and assertion.turn:  # Our checks take it as one of their rules.
        whole = _filled(assertion.model_copy(update={"turn": None}), variables)
        return whole.model_copy(update={"config": {**(whole.config or {}), "turn": assertion.turn}})
    if assertion.type == CHECK and assertion.value:
        rules = function_rules(assertion.value, assertion.config, variables)
        return assertion.model_copy(
            update={"config": rules, "metric": fill(assertion.metric, variables)}
        )
    if assertion.sees:
        assertion = assertion.model_copy(update={"sees": fill(assertion.sees, variables)})
    if "{{" not in f"{assertion.value}{assertion.config}{assertion.metric}":
        return assertion
    kind = assertion.base_type
    filled = {n: fill(getattr(assertion, n), variables) for n in ("value", "config", "metric")}
    if kind in NEEDS_LIST and (items := list_named(assertion.value, variables)) is not None:
        filled["value"] = items
    elif kind in NEEDS_LIST and is_placeholder(assertion.value):
        filled["value"] = lines_of(filled["value"])
    if problem := value_problem(kind, filled["value"]):
        raise ValueError(f"once the case's vars are filled, {problem}")
    return assertion.model_copy(update=filled)


def derived_id(domain: str, file: Path, description: str) -> str:
    """Derive a case id by joining the words of the domain, the file's name and the description.

    The words may be in any script. A hash is added if they are too long, or if a symbol is lost.
    The id does not depend on the other cases.
    """
    parts = (unicodedata.normalize("NFC", part) for part in (domain, file.stem, description))
    text = " ".join(dict.fromkeys(parts)).lower()
    kinds = [unicodedata.category(character)[0] for character in text]
    words = "".join(c if kind in "LMN" else " " for c, kind in zip(text, kinds, strict=True))
    slug = "-".join(words.split())
    if (
        slug
        and len(slug) <= _MAX_ID_LENGTH
        and "S" not in kinds
        and set(text).isdisjoint(_MEANINGFUL_IN_ID)
    ):
        return slug
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{slug[:_MAX_ID_LENGTH].rstrip('-')}-{digest}".lstrip("-")


class RowIds:
    """Derives ids from the content of rows, so that sorting or adding rows changes no id."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._seen: Counter[str] = Counter()

    def next_for(self, row: Row) -> str:
        """Return a case id for a table row, made of the prefix and a hash of the row's cells.

        The row is remembered, so that an equal row later gets the suffix `-2`, `-3` and so on.
        """
        filled = {name: cell for name, cell in row.cells.items() if cell not in ("", None)}
        digest = hashlib.sha256(json.dumps(filled, sort_keys=True).encode()).hexdigest()[:12]
        self._seen[digest] += 1
        count = self._seen[digest]
        return f"{self._prefix}-{digest}{f'-{count}' if count > 1 else ''}"
