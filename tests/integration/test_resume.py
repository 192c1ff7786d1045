"""A run survives whatever happens to it."""

import json
import signal
import threading

import psutil
import pytest

from support.history import evals, rows
from support.models import ModelReply
from support.project import case, contains

RUBRIC = {"type": "llm-rubric", "value": "UNSTEADY"}


def start_and_hang(project, *arguments):
    """Returns once `first` is stored and `second` waits for the model."""
    waiting = threading.Event()
    project.agent.on("second", lambda request: waiting.set() or project.agent.hang(request))
    service = {"setup": "sleep 300 &", "teardown": 'touch "$DSH_EVALS_CASE_DIR/../torn-down"'}
    project.cases(case("first", contains("no")), case("second", workspace=service), case("third"))
    process = project.start("e2e", "--jobs", "1", "--out", "run", *arguments)
    assert waiting.wait(120)
    project.agent.on("second", "Done.")
    return process, project.root / "run"


def processes_of(project):
    def belongs(process):
        try:
            return process.environ().get("DSH_EVALS_DATASETS") == str(project.root / "datasets")
        except psutil.Error:
            return False

    return list(filter(belongs, psutil.process_iter()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_child_reports_and_prints_the_resume_command(project, number):
    project.candidate(price={"input": 1, "output": 1})
    process, folder = start_and_hang(project, "--min-pass-rate", "0.5", "--max-cost", "9")
    assert len(processes_of(project)) == 2
    process.send_signal(number)
    stopped = project.finish(process, folder)
    assert (stopped.code, stopped.statuses) == (130, {"first": "fail"})
    assert (
        "dsh-evals e2e --resume run --min-pass-rate 0.5 --jobs 1 --max-cost 9.0\n" in stopped.stdout
    )
    assert processes_of(project) == []
    assert (project.root / "torn-down").exists()


def test_after_sigkill_the_run_opens_and_resumes_without_repeating_a_failed_trial(project):
    process, folder = start_and_hang(project)
    in_use = project.run("e2e", "--resume", folder)
    assert (in_use.code, "another process is using run" in in_use.output) == (2, True)
    process.kill()
    project.finish(process)
    assert "answer: Done." in project.run("show", "--run", folder, "--case", "first").stdout

    project.candidate(maxTokens=99)
    changed = project.run("e2e", "--resume", folder)
    assert (changed.code, "has changed (maxTokens)" in changed.output) == (2, True)
    project.candidate(model={"retries": 9}, requestTimeoutMs=90_000)

    resumed = project.run("e2e", "--resume", folder, "--jobs", "1")
    assert resumed.statuses == {"first": "fail", "second": "pass", "third": "pass"}
    assert project.agent.prompts() == ["first", "second", "second", "third"]
    assert processes_of(project) == []


def test_resume_reruns_errors_and_changed_cases_and_only_regrades_where_the_judge_failed(project):
    project.agent.on("refused", ModelReply("no", status=400))
    project.judge.on("UNSTEADY", ModelReply("down", status=400))
    project.judge.on("STRICT", json.dumps({"pass": False, "reason": "No."}))
    same = [case("judged", RUBRIC), case("failed", RUBRIC | {"value": "STRICT"}), case("refused")]
    project.cases(*same, case("edited", prompt="Before."))
    first = project.run("e2e", "--jobs", "1")
    assert list(first.statuses.values()) == ["error", "fail", "error", "pass"]

    project.agent.on("refused", "Fine.")
    for rubric in ("UNSTEADY", "STRICT"):
        project.judge.on(rubric, json.dumps({"pass": True}))
    project.agent.requests.clear()
    project.judge.requests.clear()
    project.cases(*same, case("edited", prompt="After."))
    second = project.run("e2e", "--resume", first.folder, "--jobs", "1")
    assert list(second.statuses.values()) == ["pass", "fail", "pass", "pass"]
    assert (project.agent.prompts(), len(project.judge.requests)) == (["After.", "refused"], 1)
    assert len(evals(project)) == 1
    assert [row["caseId"] for row in rows(project) if not row["success"]] == ["failed"]
    assert len(rows(project)) == 4


def test_when_promptfoo_breaks_the_trials_are_safe_and_regrade_finishes_the_job(project):
    project.cases(case("hello", contains("Done")))
    broken = project.run("e2e", env={"PROMPTFOO_CONFIG_DIR": str(project.root / ".env")})
    assert (broken.code, broken.statuses) == (3, {"hello": "error"})
    mended = project.run("regrade", "--run", broken.folder)
    assert (mended.code, mended.statuses) == (0, {"hello": "pass"})
    assert project.agent.prompts() == ["hello"]


def test_a_wrong_key_stops_the_run_after_a_few_trials(project):
    project.agent.on("q", ModelReply("bad key", status=401))
    project.cases(*(case(f"q{number}") for number in range(20)))
    outcome = project.run("e2e", "--jobs", "1", "--max-errors", "20")
    assert (outcome.code, len(project.agent.requests)) == (3, 3)
    assert "Stopped early: the first 3 trials of candidate all ended in AUTH" in outcome.stdout
