"""The files that a finished run leaves for people and for CI."""

import json

from ..findings import Findings
from ..store import RunFolder
from ..store.folder import RESULTS
from ..store.records import FORMAT_VERSION
from .html import write_html
from .junit import junit_xml
from .markdown import markdown
from .outline import outline


def write_reports(run: RunFolder, findings: Findings) -> None:
    results = {
        "formatVersion": FORMAT_VERSION,
        "rehearsal": findings.manifest.rehearsal,
        "versions": findings.manifest.versions,
        "trials": findings.results,
        "summary": findings.summary,
        "comparisons": findings.comparisons,
        "gates": findings.gates,
        "proofs": findings.proofs,
    }
    encoder = json.JSONEncoder(
        ensure_ascii=False, default=lambda record: record.model_dump(mode="json")
    )
    run.write(RESULTS, encoder.encode(results))
    run.write("junit.xml", junit_xml(findings))
    run.write("summary.md", markdown(outline(findings)))
    with run.writing("report.html") as file:
        write_html(file, findings, run)
