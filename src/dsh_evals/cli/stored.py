"""Implements the tasks that read stored runs: `show`, `export`, `diff` and `history`.

`reports/` loads rich, which `export` does not need, so it is imported where it is used.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from dsh_assertions import to_atif
from dsh_provider.files.fixture import is_run_folder

from ..analysis.findings import Findings
from ..analysis.gates import Baseline
from ..analysis.history.past_run import read_runs, run_folders
from ..analysis.history.tracks import History
from ..config.options import Options
from ..config.project import Project
from ..config.selection import select_stored
from ..errors import Exit, RefusalError, writing_to
from ..rehearsal.draft_case import as_case
from ..rehearsal.transcribe import as_reference
from ..store import RunFolder, TrialRecord, TrialResult
from ..store.folder import extra_trials, file_stem
from ..store.provisional import ProvisionalLog
from ..text import plural, say, short_path, warn

_Graded = tuple[TrialRecord, TrialResult]


def show(options: Options) -> Exit:
    """Print a case's trials as trees, or one trial as a `reference` or a case to paste."""
    from ..reports.wording import REHEARSAL

    if not options.case:
        raise RefusalError("no case is given; name the case with --case")
    if options.as_case and options.as_reference:
        raise RefusalError("give --as-case or --as-reference, and not both")
    run = _chosen_run(options)
    trials = list(_chosen_trials(run, options))
    if not trials:
        raise RefusalError(f"{short_path(run.path)} holds no trial of that case; resume the run")
    if not (options.as_reference or options.as_case):
        say(f"{short_path(run.path)}{f': {REHEARSAL}' if run.manifest.rehearsal else ''}")
        _say_each_once(trials, ProvisionalLog(run.path).for_ungraded(trials))
        return Exit.PASSED
    if len({record.case_id for record, _ in trials}) > 1:
        flag = "--as-case" if options.as_case else "--as-reference"
        raise RefusalError(f"{flag} takes one case; narrow --case")
    say((_worst_as_case if options.as_case else _best_as_reference)(trials).rstrip("\n"))
    return Exit.PASSED


def _worst_as_case(trials: list[_Graded]) -> str:
    def rank(trial: _Graded) -> tuple[bool, int]:
        return trial[0].attempt.trace is None, ("fail", "error", "pass").index(trial[1].status)

    return as_case(*min(trials, key=rank))


def _best_as_reference(trials: list[_Graded]) -> str:
    record, result = min(trials, key=lambda trial: ("pass", "fail", "error").index(trial[1].status))
    trace = record.attempt.trace
    if trace is None or not any(step.replied for step in trace.root.steps):
        raise RefusalError(f"{record.key.title} has no reply to write down; name another case")
    if result.status != "pass":
        warn(f"Warning: no trial of this case passed; this is {record.key.title}.")
    if any(call.masked for call in trace.calls()):
        warn("Warning: some arguments are masked; replace each [masked] before you use this.")
    return as_reference(trace, record.attempt.workspace)


def _say_each_once(trials: list[_Graded], provisional: dict[str, TrialResult]) -> None:
    """Print each trial as a tree. Repeats that differ only in time and tokens are just named."""
    from ..reports.terms import explain
    from ..reports.trial_text import render
    from ..reports.trial_tree import trial_tree

    groups: dict[tuple[str, str, str], tuple[str, list[str]]] = {}
    for record, stored in trials:
        tree = trial_tree(record, result := provisional.get(record.trace_id, stored))
        tree.label += "" if result is stored else ", provisional"
        steps = render(replace(tree, label=result.status), notes=False)
        steps = steps.replace(record.attempt.workspace or "", "")
        _, repeats = groups.setdefault((*record.key[:2], steps), (render(tree), []))
        repeats.append(record.key.number)
    if any(" ✗ " in text for text, _ in groups.values()):
        say(explain("marks"))
    for text, (_, *others) in groups.values():
        say(f"\n{text}")
        if others:
            say(f"{plural(len(others), 'more trial')} went the same way: {', '.join(others)}")


def export(options: Options) -> Exit:
    """Write a stored run's trials as ATIF trajectory files, and print how many were written.

    They go into `--out`, or else the run's `atif/`. A trial without a trace is left out.
    """
    run = _chosen_run(options)
    manifest, folder = run.manifest, options.out or run.path / "atif"
    if folder.name == "trials" and any(map(is_run_folder, folder.parents[:2])):
        raise RefusalError(f"{short_path(folder)} holds a run's trials; name another --out")
    settings = {candidate.label: candidate.settings for candidate in manifest.candidates}
    version = manifest.versions.get("deepseek-harness-sdk", "unknown")
    imported = {"agent_name": "imported"} if manifest.request.task == "import" else {}
    written = untraced = 0
    for record, result in _chosen_trials(run, options):
        if record.attempt.trace is None:
            untraced += 1
            continue
        labels = {"case_id", "domain", "candidate", "repeat", "status", "reasons", "metrics"}
        labels |= {"review"} if result.review else set()
        extra = result.model_dump(mode="json", include=labels) | {"rehearsal": manifest.rehearsal}
        trajectory = to_atif(
            record.attempt.trace,
            agent_version=settings[record.candidate].get("dshVersion", version),
            model=settings[record.candidate].get("model"),
            extra=extra,
            **imported,
        )
        with writing_to(folder):
            text = json.dumps(trajectory, ensure_ascii=False, indent=1)
            (folder / f"{file_stem(record.key)}.json").write_text(text, encoding="utf-8")
        written += 1
    say(f"Wrote {plural(written, 'ATIF file')} to {short_path(folder)}.")
    if untraced:
        why = "that could not be read" if imported else "in which the agent never started"
        say(f"Left out {plural(untraced, 'trial')} {why}.")
    return Exit.PASSED


def diff(options: Options) -> Exit:
    """Compare a stored run with a baseline, print the result, and return the gates' exit code."""
    from ..reports.outline import outline
    from ..reports.terminal import plain_text

    if options.baseline is None:
        raise RefusalError("diff compares two runs; name the earlier run's folder with --baseline")
    run, baseline = RunFolder.open(options.required_run()), Baseline.open(options.baseline)
    baseline = baseline.paired_with(run.manifest)
    baseline.require_comparable(run.manifest)
    extra = extra_trials(run).results()
    findings = Findings.of(run.manifest, run.results(), options, baseline, extra)
    say(plain_text(outline(findings)).lstrip("\n"))
    return findings.exit_code


def history(options: Options) -> Exit:
    """Print which cases are flaky, broken or fixed over the stored runs.

    With `--out` it also writes `history.html` and `history.json`.
    """
    from ..reports.history.data import history_data
    from ..reports.history.page import history_page
    from ..reports.history.summary import summary
    from ..reports.terminal import plain_text

    for place in options.run:
        if not any(run_folders(place)):
            cause = "holds no run" if place.is_dir() else "is not a folder"
            raise RefusalError(f"{short_path(place)} {cause}; name a run, or a folder of runs")
    places = options.run or [Project.find().runs]
    runs, left_out = read_runs(places)
    for each in left_out:
        warn(f"Left out: {each.reason}.")
    if not runs:
        where = ", ".join(map(short_path, places))
        raise RefusalError(f"found no graded run of an agent in {where}; make one, or use --run")
    folders = (place for place in options.run if place not in run_folders(place))
    found = History(runs, left_out, next(folders, None))
    say(plain_text(summary(found)).lstrip("\n"))
    if out := options.out:
        with writing_to(out):
            (out / "history.json").write_text(json.dumps(history_data(found)), encoding="utf-8")
            (out / "history.html").write_text("".join(history_page(found, out)), encoding="utf-8")
        say(f"\nHistory: {short_path(out)} (history.html, history.json)")
    return Exit.PASSED


def _chosen_run(options: Options) -> RunFolder:
    """Open the run that `--run` names, or else the project's latest run."""
    path = options.single_run()
    return (
        RunFolder.open(path) if path else RunFolder.latest(Project.find().runs)
    ).require_traces()


def _chosen_trials(run: RunFolder, options: Options) -> Iterator[_Graded]:
    """Yield the selected cases' trials with their grades. The extra trials come last."""
    case_ids = {case.id for case in select_stored(run, options)}
    return chain(run.graded(case_ids), extra_trials(run, case_ids).graded())
