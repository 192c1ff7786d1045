"""`report.html` of a large run, in Chromium. Its trials are copies of a few that really ran."""

import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

from dsh_evals.analysis.findings import Findings
from dsh_evals.config.options import Options
from dsh_evals.reports import write_reports
from dsh_evals.store import RunFolder
from support.browser import chromium, new_page
from support.models import ScriptedAgent, bash
from support.project import Project, case, check

from .measure import Figure

CASES, REPEATS, ROUNDS = 2500, 2, 3
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# What any page of that size costs a browser: the same bytes, with nothing to run or to lay out.
INERT = '<!doctype html><meta charset="utf-8"><script type="text/plain">{}</script><p>Loaded.'


def report(folder: Path) -> Iterator[Figure]:
    run, failures = _multiplied(_real_run(folder), folder / "large")
    file, inert = run.path / "report.html", folder / "inert.html"
    inert.write_text(INERT.format(file.read_text("utf-8").replace("<", " ")), "utf-8")
    with chromium() as browser:
        rounds = [_round(browser, file, inert, failures) for _ in range(ROUNDS)]
    size = f"{CASES * REPEATS:,} trials, {failures:,} failed, {file.stat().st_size / 1e6:.0f} MB"
    # Processor time is the figure to trust on a busy machine.
    for clock, unit in enumerate(("s", "CPU s")):
        bare, opening, filtering, trial = (
            median(times[clock] for times in act) for act in zip(*rounds, strict=True)
        )
        name = f"Opening `report.html` ({size}), against as many inert bytes"
        yield Figure(name, opening, bare, unit, 3)
        yield Figure(
            "Searching and filtering it, against opening it", filtering, opening, unit, 0.5
        )
        yield Figure("Opening a trial in it, against opening the page", trial, opening, unit, 0.5)


def _real_run(folder: Path) -> RunFolder:
    """Two passes and a fail, each with 20 kB of tool results."""
    ban = check("toolBehavior", forbiddenArguments=[{"name": "bash", "matches": {"command": "rm"}}])
    with ScriptedAgent() as agent:
        project = Project(folder / "project", agent)
        reads = [bash(f"seq {n}0000 {n}0999") for n in (1, 2, 3)]
        agent.on("keeps", *reads, "Done.")
        agent.on("deletes", *reads, bash("rm -rf build"), "Done.")
        project.cases(*(case(name, ban) for name in ("keeps", "keeps-too", "deletes")))
        with redirect_stdout(None):
            return RunFolder.open(project.run("e2e", "--jobs", "1").folder)


def _multiplied(real: RunFolder, path: Path) -> tuple[RunFolder, int]:
    graded = list(real.graded())
    cases, results = [], []
    path.mkdir()
    run = RunFolder(path, real.manifest)
    for number in range(CASES):
        record, result = graded[number % len(graded)]
        info = next(each for each in real.manifest.cases if each.id == record.case_id)
        cases.append(info.model_copy(update={"id": f"{info.id}-{number}"}))
        for repeat in range(REPEATS):
            key = {"case_id": cases[-1].id, "repeat": repeat}
            run.save(record.model_copy(update=key))
            results.append(result.model_copy(update=key))
    request = real.manifest.request.model_copy(update={"repeat": REPEATS})
    run.save_manifest(real.manifest.successor(cases=cases, request=request))
    write_reports(run, Findings.of(run.manifest, results, Options()))
    return run, sum(result.status == "fail" for result in results)


def _processor_seconds(page: Any) -> float:
    """Of the process that draws the page."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")


def _round(browser: Any, file: Path, inert: Path, failures: int) -> list[tuple[float, float]]:
    def until_painted(page: Any, act: Callable[[], object]) -> tuple[float, float]:
        spent, start = _processor_seconds(page), time.perf_counter()
        act()
        page.evaluate(PAINTED)
        return time.perf_counter() - start, _processor_seconds(page) - spent

    with new_page(browser) as page:
        bare = until_painted(page, lambda: page.goto(inert.as_uri()))
    with new_page(browser) as page:
        opening = until_painted(page, lambda: page.goto(file.as_uri()))
        go = "hash => { location.hash = hash }"
        filtering = until_painted(page, lambda: page.evaluate(go, "q=rm+-rf&status=fail"))
        listed = page.locator("#shown").inner_text()
        traced = page.evaluate(
            "listed.flatMap(row => row.trials).filter(trial => treeOf(trial)).length"
        )
        trial = until_painted(
            page, lambda: page.evaluate(go, "q=rm+-rf&status=fail&case=deletes-2")
        )
        if not listed.startswith(f"{failures:,} trials") or traced != failures:
            raise RuntimeError(f"of {failures} failures, the page lists {listed}, {traced} traced")
        page.locator(".problem mark").wait_for()
    return [bare, opening, filtering, trial]
