"""Chooses the rows of the table of skills, for the summary and the page."""

from ..analysis.findings import Findings
from ..analysis.skills import SkillLoads

COLUMNS = ["skill", "candidate", "when expected", "other loads", "missed in", "unexpected in"]
HOW_TO_READ = (
    '"When expected" counts the trials that loaded the skill, of those that should have. '
    "A missed or unexpected load changes no status."
)


def skill_rows(findings: Findings) -> list[tuple[str, str, SkillLoads]]:
    """Return how often each candidate loaded each skill, if a case has `expectedSkills`.

    The mixtures of `ablate` and `bisect` lack skills on purpose, and are left out.
    """
    manifest = findings.manifest
    if manifest.rehearsal or all(case.expected_skills is None for case in manifest.cases):
        return []
    mixtures = {each.label for each in manifest.study.mixtures} if manifest.study else set()
    rows = [
        (name, label, loads)
        for label, tally in findings.summary.items()
        if label not in mixtures
        for name, loads in tally.skills.items()
    ]
    return sorted(rows, key=lambda row: row[0])
