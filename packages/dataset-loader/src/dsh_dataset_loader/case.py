"""A case with its domain's defaults merged in and its variables filled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from .assertion import Assertion
from .document import Place
from .entries import (
    CaseEntry,
    DefaultsFile,
    Limits,
    Metadata,
    Options,
    Rehearse,
    Runtime,
    Workspace,
)
from .reference import Reply
from .variables import fill

HEALTH = "executionHealth"

_Section = TypeVar("_Section", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Case:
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

    @property
    def file(self) -> Path:
        return self.place.document.file

    def leaves(self) -> Iterator[Assertion]:
        """Every assertion, with the members of an `assert-set` in its place."""
        for assertion in self.assertions:
            yield from assertion.leaves()


class CaseBuilder:
    """Builds the cases of one domain."""

    def __init__(self, domain: str, defaults: DefaultsFile) -> None:
        self._domain = domain
        self._workspace = defaults.workspace or Workspace()
        self._limits = defaults.limits or Limits()
        self._rehearse = defaults.rehearse or Rehearse()
        self._runtime = defaults.runtime or Runtime()
        self._options, self._metadata = Options(), Metadata()
        self._assertions = [*defaults.assertions, Assertion(type=HEALTH)]

    def build(self, entry: CaseEntry, place: Place) -> Case:
        metadata, options = entry.metadata or self._metadata, entry.options or self._options
        others = {name: value for name, value in entry.vars.items() if name != "prompt"}
        prompt = options.prefix + fill(entry.vars["prompt"], others) + options.suffix
        variables = {**entry.vars, "prompt": prompt}
        description = entry.description or " ".join(prompt.split())[:80]
        case_id = metadata.case_id or self._derived_id(place.document.file, description)
        labels = {"caseId": case_id, "category": metadata.category, "domain": self._domain}
        health = next(a for a in (*entry.assertions, *self._assertions) if a.type == HEALTH)
        rest = [a for a in (*self._assertions, *entry.assertions) if a.type != HEALTH]
        return Case(
            id=case_id,
            domain=self._domain,
            category=metadata.category,
            description=description,
            prompt=prompt,
            follow_ups=fill(entry.follow_ups, others),
            vars=variables,
            metadata=(metadata.model_extra or {}) | {k: v for k, v in labels.items() if v},
            assertions=[_filled(assertion, variables) for assertion in (health, *rest)],
            threshold=entry.threshold,
            options=options,
            workspace=_override(self._workspace, entry.workspace),
            limits=_override(self._limits, entry.limits),
            runtime=self._runtime,
            rehearse=_override(self._rehearse, entry.rehearse),
            reference=entry.reference,
            place=place,
        )

    def _derived_id(self, file: Path, description: str) -> str:
        names = dict.fromkeys([self._domain, file.stem, description])
        return re.sub(r"[\W_]+", "-", " ".join(names).lower()).strip("-")


def _override(base: _Section, given: _Section | None) -> _Section:
    if given is None:
        return base
    return base.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})


def _filled(assertion: Assertion, variables: dict[str, Any]) -> Assertion:
    if assertion.members:
        members = [_filled(member, variables) for member in assertion.members]
        assertion = assertion.model_copy(update={"members": members})
    if "{{" not in f"{assertion.value}{assertion.config}{assertion.metric}":
        return assertion
    names = ("value", "config", "metric")
    return assertion.model_copy(update={n: fill(getattr(assertion, n), variables) for n in names})
