"""Writes `report.html`, a single file that makes no network request."""

import tempfile
from collections.abc import Iterator
from typing import TextIO

from markupsafe import Markup

from ..analysis.findings import Findings
from ..analysis.gates import Baseline
from ..store import RunFolder
from ..store.run_time import RunTime
from . import failures, parts, skills, survivors
from .page import traces
from .page.document import compile_template, document, fragment
from .page.grid import Grid, address, index
from .page.reviews import Reviews
from .page.sections import RuleTables, changes, verdicts
from .replay import difference_groups
from .sharing import mask_for
from .splits import Chart, Splits, run_took
from .terms import explain
from .wording import HOW_TO_SETTLE, commit_of, named, per_trial, spent_by, warned_cases

_STYLES = ["report.css", "trial.css", "parts.css", "failures.css", "live.css", "review.css"]
_SCRIPTS = [
    "review.js",
    "run.js",
    "filters.js",
    "cases.js",
    "nodes.js",
    "compare.js",
    "trial.js",
    "live.js",
    "report.js",
]


def compile_templates() -> None:
    compile_template("report.html.j2")


def run_time_html(time: RunTime | None) -> Markup:
    """Return the page's section on the time that the run took, as one line of HTML.

    It is empty if the time is unknown.
    """
    if time and (chart := Chart.of({"the run": time.phases}, "seconds")):
        return fragment("run_time.html.j2", chart=chart, took=run_took(time))
    return Markup()


def write_html(
    file: TextIO, findings: Findings, run: RunFolder, baseline: Baseline | None = None
) -> None:
    """Write `report.html` to `file`. `findings` must already be masked by `for_sharing`.

    With a `baseline`, its trials are included too, so that the reader can compare them.
    """
    grid = Grid.of(findings, run, baseline)
    with tempfile.TemporaryFile() as spool:
        trees = traces.Traces(grid, mask_for(findings.manifest), spool)
        file.writelines(page_html(findings, grid, trees))


def page_html(
    findings: Findings, grid: Grid, trees: traces.Traces, live: object = None
) -> Iterator[str]:
    """Render `report.html` in pieces. With `live`, render the page of a run that is still going."""
    return document(
        "report.html.j2",
        _STYLES,
        _SCRIPTS,
        findings=findings,
        live=live,
        verdicts=verdicts(findings),
        failures=failures,
        failure_sections=failures.titled_groups(findings),
        parts=parts,
        skills=skills,
        survivors=survivors,
        grid=grid,
        reviews=Reviews.of(findings, grid, is_live=bool(live)),
        changes=changes(findings, grid),
        rule_tables=RuleTables.of(grid),
        splits=Splits.of(findings),
        run_time=run_time_html(findings.time),
        differences=difference_groups(findings),
        warnings=warned_cases(findings),
        index=index(findings, grid, trees.whole, mask_for(findings.manifest)),
        traces=trees,
        megabytes=(traces.NEEDED_BYTES // 10**6, traces.OTHER_BYTES // 10**6),
        address=address,
        explain=explain,
        commit_of=commit_of,
        named=named,
        per_trial=per_trial,
        how_to_settle=HOW_TO_SETTLE,
        spent_by=spent_by,
    )
