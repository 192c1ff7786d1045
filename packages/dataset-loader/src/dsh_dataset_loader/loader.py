"""Loads a datasets folder, and reports every fault in it at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from .assertion import Assertion
from .case import HEALTH, Case, CaseBuilder
from .discovery import DomainFiles, discover
from .document import Document, Place, read_document
from .entries import CaseEntry, DefaultsFile
from .faults import DatasetError, Fault
from .validation import read_model, validate

Checks = Mapping[str, type[BaseModel]]


@dataclass(frozen=True)
class Domain:
    name: str
    files: list[Path]
    """The case files; `_defaults.yaml` is not one."""
    cases: list[Case]


def load_datasets(root: str | Path, checks: Checks | None = None) -> list[Domain]:
    """Load every domain under `root`, sorted by name, or raise `DatasetError`.

    `checks` maps an assertion type to the model that its `config` must satisfy. Pass
    `dsh_assertions.CHECKS` to have misspelt rules reported with their lines.
    """
    root = Path(root).absolute()
    if not root.is_dir():
        raise DatasetError(
            [Fault(root, None, "no such datasets folder; create it, or name another")]
        )
    reader = _Reader(checks or {})
    found = discover(root, reader.faults)
    domains = [reader.domain(name, files) for name, files in found.items()]
    if reader.faults:
        raise DatasetError(reader.faults)
    return domains


class _Reader:
    def __init__(self, checks: Checks) -> None:
        self.faults: list[Fault] = []
        self._checks = checks
        self._ids: dict[str, Place] = {}

    def domain(self, name: str, files: DomainFiles) -> Domain:
        builder = CaseBuilder(name, self._defaults(files.defaults))
        cases = []
        for place in (place for file in files.cases for place in self._entries(file)):
            entry = validate(CaseEntry, place, self.faults)
            self._review_assertions(place)
            if entry:
                cases.append(builder.build(entry, place))
            # A case with another fault still holds its id.
            case_id = cases[-1].id if entry else place.at("metadata", "caseId").value
            if isinstance(case_id, str):
                self._claim(case_id, place)
        return Domain(name, files.cases, cases)

    def _defaults(self, file: Path | None) -> DefaultsFile:
        if file and (document := self._document(file)):
            self._review_assertions(document.top.at(0))
            try:
                return read_model(DefaultsFile, file)[0]
            except DatasetError as error:
                self.faults += error.faults
        return DefaultsFile()

    def _document(self, file: Path) -> Document | None:
        try:
            document = read_document(file)
        except DatasetError as error:
            self.faults += error.faults
            return None
        self.faults += document.faults
        return document

    def _entries(self, file: Path) -> Iterator[Place]:
        if not (document := self._document(file)):
            return
        if not any(document.roots):
            hint = "write one, such as `- vars: {prompt: Say hello.}`, or delete the file"
            self.faults.append(Fault(file, 1, f"the file holds no case; {hint}"))
        for section in _items(document.top):
            yield from _items(section) if isinstance(section.value, list) else [section]

    def _claim(self, case_id: str, place: Place) -> None:
        first = self._ids.setdefault(case_id, place)
        if first is not place:
            other = f"{first.document.file.name}:{first.at('metadata', 'caseId').line}"
            message = f"duplicate id `{case_id}`, first at {other}; set a unique `metadata.caseId`"
            self.faults.append(place.at("metadata", "caseId").fault(message))

    def _review_assertions(self, owner: Place) -> None:
        """Check the rules of our own types, which this package does not know by itself."""
        seen_health = False
        for place in _items(owner.at("assert")):
            kind = Assertion.type_of(place.value)
            if kind == HEALTH and seen_health:
                self.faults.append(place.fault(f"a second {HEALTH} in one list; merge the two"))
            seen_health |= kind == HEALTH
            if kind in self._checks:
                validate(self._checks[kind], place.at("config"), self.faults)
            elif kind == "assert-set":
                self._review_assertions(place)


def _items(place: Place) -> list[Place]:
    count = len(place.value) if isinstance(place.value, list) else 0
    return [place.at(index) for index in range(count)]
