"""The cases on which a later candidate did worse than the first, and what `--settle` found."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from dsh_assertions.toolkit import Record

from ..store import Manifest, TrialKey, TrialResult
from ..store.records import FIRST_EXTRA, Suspect
from .stats.paired import share_changes
from .stats.sequential import Finding, settle, suspect_level
from .tally import outcomes


class Inquiry(Record):
    """What the extra trials say of one suspect."""

    case_id: str
    finding: Finding = "open"
    pairs: int = 0
    passes: tuple[int, int] = (0, 0)
    """In those pairs, before and after."""
    errors: int = 0
    p_value: float | None = None
    level: float | None = None
    """The p-value at which it is broken."""


def did_worse(manifest: Manifest, results: Sequence[TrialResult]) -> list[tuple[str, str]]:
    """Each as its case and its candidate."""
    first, *later = labels = [candidate.label for candidate in manifest.candidates]
    passes = {label: outcomes(r for r in results if r.candidate == label) for label in labels}
    return [
        (case_id, label)
        for label in later
        for case_id, change in share_changes(passes[first], passes[label]).items()
        if change < 0
    ]


def name_suspects(manifest: Manifest, worse: Iterable[tuple[str, str]]) -> list[Suspect]:
    """The run's suspects and these.

    A level never rises, since its trials have been seen, and all of them add up to at most 5%.
    """
    known = {(each.case_id, each.candidate): each.level for each in manifest.suspects}
    levels = dict.fromkeys(worse, 1.0) | known
    if levels.keys() == known.keys():
        return manifest.suspects
    most = suspect_level(len(levels), manifest.request.shard[1] if manifest.request.shard else 1)
    return [
        Suspect(case_id=case_id, candidate=label, level=min(level, most))
        for (case_id, label), level in levels.items()
    ]


def inquire(
    manifest: Manifest, suspect: Suspect, extra: Mapping[TrialKey, TrialResult], linked: bool
) -> Inquiry:
    pairs = list(_pairs(suspect.case_id, (manifest.candidates[0].label, suspect.candidate), extra))
    found = settle(pairs, suspect.level, linked=linked)
    before, after = ([pair[side] for pair in pairs[: found.pairs]] for side in (0, 1))
    return Inquiry(
        case_id=suspect.case_id,
        **vars(found),
        passes=(before.count(True), after.count(True)),
        errors=[*before, *after].count(None),
        level=suspect.level,
    )


def inquiries(
    manifest: Manifest, label: str, lost: Sequence[str], extra: Iterable[TrialResult]
) -> list[Inquiry]:
    """For one candidate, which `lost` these cases. What it lost no longer needs no finishing."""
    by_key = {result.key: result for result in extra}
    linked = {case.id for case in manifest.cases if case.compares}
    found = {case_id: Inquiry(case_id=case_id) for case_id in lost}
    for suspect in manifest.suspects:
        if suspect.candidate == label:
            inquiry = inquire(manifest, suspect, by_key, suspect.case_id in linked)
            if inquiry.finding != "open" or suspect.case_id in found:
                found[suspect.case_id] = inquiry
    return list(found.values())


def _pairs(
    case_id: str, labels: tuple[str, str], extra: Mapping[TrialKey, TrialResult]
) -> Iterator[tuple[bool | None, bool | None]]:
    """In their order, up to the first that lacks a trial."""
    passed = {"pass": True, "fail": False, "error": None}
    for repeat in count(FIRST_EXTRA):
        before, after = (extra.get(TrialKey(case_id, label, repeat)) for label in labels)
        if before is None or after is None:
            return
        yield passed[before.status], passed[after.status]
