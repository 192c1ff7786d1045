"""Counts when each skill was loaded, against the `expectedSkills` of the cases."""

from collections import defaultdict
from collections.abc import Iterable

from dsh_assertions.trace import Record

from ..store import Manifest, TrialResult


class SkillLoads(Record):
    """Counts how often one candidate loaded one skill, and lists the cases where that was wrong."""

    expected: int = 0
    """The number of trials whose case expects the skill."""
    loaded: int = 0
    """The number of trials that loaded it, expected or not. The `skill` tool in any session counts,
    and so does a `/name` in the prompt.
    """
    loaded_as_expected: int = 0
    """The number of trials that loaded it, and whose case expects it."""
    missed: list[str] = []
    """The cases that expect it, with a trial that did not load it."""
    unexpected: list[str] = []
    """The cases whose `expectedSkills` lack it, with a trial that loaded it."""


def skill_loads(manifest: Manifest, results: Iterable[TrialResult]) -> dict[str, SkillLoads]:
    """Count the expected and the actual loads of each skill in a candidate's graded trials."""
    wanted = {case.id: case.expected_skills for case in manifest.cases}
    found: dict[str, SkillLoads] = defaultdict(SkillLoads)
    for result in results:
        if result.status == "error" or result.skills is None:
            continue
        expected = wanted.get(result.case_id)
        for name in {*(expected or ()), *result.skills}:
            loads, is_expected, is_loaded = (
                found[name],
                name in (expected or ()),
                name in result.skills,
            )
            loads.expected += is_expected
            loads.loaded += is_loaded
            loads.loaded_as_expected += is_expected and is_loaded
            cases = loads.missed if is_expected else loads.unexpected
            if expected is not None and is_expected != is_loaded and result.case_id not in cases:
                cases.append(result.case_id)
    return dict(sorted(found.items()))
