"""Takes every kind of run through the same steps.

The task's `Source` plans the run and stores its trials. They are then graded, added to promptfoo's
history, and reported.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from dsh_provider import Lab
from dsh_provider.clock import Clock

from ..analysis.findings import Findings
from ..analysis.gates import Baseline
from ..analysis.judge_accuracy import JudgeAccuracy
from ..config.exam import ensure_folder, hide_exam, hide_exam_files, open_lab
from ..config.options import Options
from ..config.project import Project, require_usable
from ..errors import Exit
from ..executors import Executor, Threads
from ..grading.early_grader import EarlyGrader
from ..grading.grader import Grader
from ..grading.judge_recordings import JudgeRecordings, without_unjudged
from ..grading.promptfoo.cli import GradingError
from ..grading.promptfoo.history import waits_for_the_viewer
from ..grading.promptfoo.session import open_promptfoo
from ..rehearsal.proof import prove_all, skipped_note
from ..reports import Reports, warm_up_reports
from ..store import Manifest, RunFolder, TrialResult
from ..store.recordings import Recordings
from ..store.run_time import RunTimer
from ..text import duration, plural, say
from .forecast import Forecast
from .interrupts import Interrupts
from .live_report import LiveReport
from .mutating import add_mutants
from .plan import Planner
from .reviewing import collect_ratings
from .runner import OpenObserver, OpenRun
from .settling import grade_extra_trials
from .sources import Source, record_origin
from .sources.agent_trials import AgentTrials
from .sources.imported import ImportedLogs
from .sources.rehearsal import Rehearsal
from .sources.shards import Shards
from .sources.stored_run import StoredRun
from .sources.studies import Ablation, Bisection

SOURCES: dict[str, type[Source]] = {
    "e2e": AgentTrials,
    "e2e:compare": AgentTrials,
    "ablate": Ablation,
    "bisect": Bisection,
    "rehearse": Rehearsal,
    "regrade": StoredRun,
    "merge": Shards,
    "import": ImportedLogs,
}


@dataclass(frozen=True)
class Finished:
    """Holds an ended run's folder and findings, and whether a signal was received meanwhile."""

    folder: RunFolder
    findings: Findings
    signalled: bool

    @property
    def exit_code(self) -> Exit:
        return self.findings.exit_code


def run_pipeline(
    task: str,
    project: Project,
    options: Options,
    observe: OpenObserver,
    stop: threading.Event | None = None,
) -> Finished | Forecast:
    """Plan a task's run, store and grade its trials, and write its reports.

    Returns the run's folder and findings. With `--dry-run` it only prints and returns a `Forecast`.
    Setting `stop` acts like Ctrl-C. Bad input raises an error before the first model call.
    """
    with Clock("startUp") as clock, ExitStack() as resources:
        source = SOURCES[task](task, project, options, resources)
        project, options, secrets = source.project, source.options, source.secrets
        require_usable(source.cases)
        baseline = Baseline.open(options.baseline) if options.baseline else None
        lab = resources.enter_context(open_lab(project, options, secrets))
        lab.stopping = stop or lab.stopping
        manifest = source.plan(Planner(project, lab))
        record_origin(manifest, lab.masker().verbatim(options.label), source.origins())
        exam_notes = []
        if source.runs_agents:
            resources.enter_context(ensure_folder(project.runs))
            exam_notes = hide_exam(lab, manifest, project, options)
        elif isinstance(source, StoredRun):  # Its commands run the agent's code.
            hide_exam_files(lab, project, options)
        if source.judge:
            source.judge.require(source.cases)
        if baseline:
            baseline = baseline.paired_with(manifest)
            baseline.require_comparable(manifest)
        if isinstance(source, AgentTrials) and options.dry_run:
            say(str(forecast := source.forecast()))
            return forecast
        return _execute(source, lab, manifest, baseline, exam_notes, resources, observe, clock)


def _execute(
    source: Source,
    lab: Lab,
    manifest: Manifest,
    baseline: Baseline | None,
    exam_notes: list[str],
    resources: ExitStack,
    observe: OpenObserver,
    clock: Clock,
) -> Finished:
    """Store the source's trials, grade them, and write promptfoo's history and the reports.

    Returns the run's folder and findings, after printing the outcome and any advice.
    """
    options = source.options
    executor = _open_executor(lab, source, resources)
    promptfoo = resources.enter_context(
        open_promptfoo(
            source.secrets, source.judge, source.settings.promptfoo, options.timeline, lab.gateway
        )
    )
    interrupts = resources.enter_context(Interrupts(lab.stopping, lab.aborting))
    folder = resources.enter_context(source.open_folder(manifest))
    earlier = [options.resume] if options.resume else options.run
    unread = _collect_ratings(map(RunFolder.open, earlier), source)
    timer = resources.enter_context(RunTimer(folder, clock, earlier).saving())
    cases = {case.id: case for case in source.cases}
    recordings = JudgeRecordings(Recordings(folder.path), source.recorded, lab.masker())
    grader = Grader(manifest, cases, promptfoo.assertions, folder.log, recordings=recordings)

    def warm_up_grading() -> None:
        promptfoo.warm_up(source.cases)
        warm_up_reports()

    run = OpenRun(folder, lab, executor, grader, observe, warm_up_grading)
    run.project, run.recorded = source.project.root, source.recorded
    run.live = live = LiveReport(folder, cases)
    resources.callback(live.stop)
    with EarlyGrader(grader, folder, run.kept_grades, promptfoo.history) as grading:
        clock.switch("trials")
        source.fill(run)
        clock.switch("grading")
        grades = grading.finish(interrupts.next)
    unread_now = _collect_ratings([folder], source)  # The eval that holds them is to be replaced.
    results = folder.reviews.applied_to(grades)
    results = without_unjudged(folder, results) if options.offline else results
    extra = grade_extra_trials(run, interrupts.next)
    not_rejudged = _record_judges(folder, grader, [*results, *extra])

    clock.switch("reports")
    findings = Findings.of(folder.manifest, results, options, baseline, extra)
    if not_rejudged:
        findings.cut_short = Exit.INCOMPLETE
        findings.notes.append(
            f"The judge {manifest.judge} gave no verdict on {plural(not_rejudged, 'trial')}, whose "
            "earlier grades stand. Mend the judge or put the old one back, and resume."
        )
    if manifest.rehearsal:
        findings.proofs = prove_all(
            source.cases, findings.results, findings.manifest, folder.record
        )
        add_mutants(findings, folder, grader, interrupts.next)
        findings.notes += skipped_note(source.cases, findings.manifest)
        if findings.manifest.judge is not None:
            findings.judge_accuracy = JudgeAccuracy.of(source.cases, findings.results)
    findings.notes += run.notes + exam_notes
    judge_waited = promptfoo.assertions.workers.waited_seconds
    findings.notes += _notes_on_waiting([*results, *extra], judge_waited)
    findings.notes += promptfoo.assertions.notes
    if unread:
        findings.notes.append(f"Statuses that were set in the viewer may be missing: {unread}.")
    live.stop()
    reports = Reports(folder, findings, baseline, interrupts.first, timer)
    try:
        if unread_now:
            raise unread_now
        if waits_for_the_viewer(manifest):
            promptfoo.history.leave_for_the_viewer(folder)
        else:
            promptfoo.history.publish(folder, results, interrupts.next, cases, reports.write_ahead)
    except GradingError as error:
        reports.add_note(f"Not in promptfoo's history; `report --run` adds it. {error}")
    reports.conclude()
    live.log.delete()
    if advice := source.advice(folder, findings):
        say(f"\n{advice}")
    return Finished(folder, findings, interrupts.signalled)


def _collect_ratings(runs: Iterable[RunFolder], source: Source) -> GradingError | None:
    """Store the statuses set by hand in the viewer as reviews, and return the error, if any."""
    try:
        for run in runs:
            collect_ratings(run, source.secrets)
    except GradingError as error:
        return error
    return None


def _record_judges(folder: RunFolder, grader: Grader, results: Sequence[TrialResult]) -> int:
    """Record in the run's manifest which judge models gave the grades.

    Returns how many grades still come from an earlier judge.
    """
    judges, today = grader.judges_of(results), grader.manifest.judge
    not_rejudged = judges.total() - judges[today]
    judge = " and ".join(sorted(filter(None, judges))) if not_rejudged else today
    if judge and judge != folder.manifest.judge:
        folder.save_manifest(folder.manifest.model_copy(update={"judge": judge}))
    return not_rejudged


def _open_executor(lab: Lab, source: Source, resources: ExitStack) -> Executor:
    options = source.options
    if options.cluster is None:
        return Threads(lab)
    from ..cluster.opening import open_cluster
    from ..cluster.work import Work

    work = Work(source.project, lab, list(source.agents.values()), source.planned)
    return resources.enter_context(open_cluster(options.cluster, options.jobs, work))


def _notes_on_waiting(results: Sequence[TrialResult], judge_seconds: float) -> Iterator[str]:
    if waits := [result.waited_seconds for result in results if result.waited_seconds]:
        yield (
            f"{plural(len(waits), 'trial')} waited for a rate limit: {duration(sum(waits))} in "
            f"all, and {duration(max(waits))} at most. That time does not count against the agent."
        )
    if judge_seconds:
        yield f"Grading waited {duration(judge_seconds)} for the judge's rate limit."
