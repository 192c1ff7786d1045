"""`dsh_evals.run` and `open_run`, and the evidence that a run keeps."""

import json
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import dsh_evals
from support.history import rows
from support.models import ModelReply, bash
from support.project import CANDIDATE_KEY, CHECKOUT, case, contains

NOISY = "for n in $(seq 3000); do echo line $n; done; echo 1 test FAILED; exit 3"


@pytest.fixture(scope="module")
def project(shared_project):
    thinking = replace(bash(NOISY), reasoning=f"I should run the tests, with {CANDIDATE_KEY}.")
    shared_project.agent.on("tests", thinking, "One failed.")
    shared_project.agent.on("refused", ModelReply("no", status=401))
    shared_project.candidate(instructions="Be brief.")
    cases = [case("tests", contains("failed")), case("misses", contains("no")), case("refused")]
    shared_project.cases(*cases)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", shared_project.environment)
        yield shared_project


@pytest.fixture(scope="module")
def results(project):
    with ThreadPoolExecutor() as elsewhere:
        options = {"repeat": 2, "jobs": 1, "out": project.root / "run", "max_errors": 2}
        return elsewhere.submit(dsh_evals.run, project=project.root, **options).result()


def test_it_runs_outside_the_main_thread_and_gives_what_the_task_would(results, project):
    statuses = {trial.case_id: trial.status for trial in results.trials}
    assert statuses == {"tests": "pass", "misses": "fail", "refused": "error"}
    assert (results.exit_code, results.summary["candidate"].pass_rate) == (1, 0.5)
    assert {row["caseId"]: row["status"] for row in rows(project)} == statuses


def test_open_run_gives_the_same_object(results):
    assert dsh_evals.open_run(str(results.path)) == results


@pytest.mark.slow
def test_it_prints_only_when_asked_and_logs_otherwise(results, project, capfd, caplog):
    with caplog.at_level(logging.INFO, "dsh_evals"):
        dsh_evals.run(project=project.root, case="misses")
    assert capfd.readouterr() == ("", "")
    assert "[1/1] misses" in caplog.text
    again = dsh_evals.run("regrade", project=project.root, run=results.path, verbose=True)
    assert "Failed (2)" in capfd.readouterr().out
    assert [t.status for t in again.trials] == [t.status for t in results.trials]
    assert again.attempt(again.trials[0]).trace == results.attempt(results.trials[0]).trace


def test_setting_stop_ends_it_as_ctrl_c_would(project):
    stop = threading.Event()
    project.agent.on("misses", lambda request: stop.set() or project.agent.hang(request))
    stopped = dsh_evals.run(project=project.root, jobs=1, stop=stop)
    project.agent.on("misses", "Done.")
    assert (stopped.exit_code, [t.status for t in stopped.trials]) == (130, ["pass"])
    assert dsh_evals.open_run(stopped.path) == stopped


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"domain": ["dmeo"]}, "did you mean demo"),
        ({"repaet": 2}, "did you mean `repeat`"),
        ({"jobs": 0}, "--jobs 0"),
        ({"shard": (3, 2)}, "I from 1 to N"),
        ({"datasets": "/no/such/folder"}, "no such datasets folder"),
        ({"task": "rehearse", "repeat": 2}, "rehearse takes no `repeat`"),
        ({"task": "show"}, "no task show"),
    ],
)
def test_it_raises_where_the_task_would_exit_2(project, keywords, message):
    with pytest.raises(dsh_evals.RefusalError, match=message):
        dsh_evals.run(project=project.root, **keywords)


def test_what_the_provider_refuses_is_a_refusal_too(project, monkeypatch):
    monkeypatch.setitem(os.environ, "CANDIDATE_BASE_URL", "no url")
    with pytest.raises(dsh_evals.RefusalError, match="is not a URL"):
        dsh_evals.run(project=project.root)


def test_the_run_keeps_reasoning_and_the_end_of_a_long_result(results):
    step = results.attempt(results.trials[0]).trace.root.steps[0]
    assert step.reasoning.startswith("I should run the tests")
    assert CANDIDATE_KEY not in step.reasoning
    text = step.calls[0].result.text
    assert text.startswith("line 1\n")
    assert text.rstrip().endswith("1 test FAILED\n[exit code: 3]")


def test_the_system_prompt_and_the_tools_are_stored_once_and_read_with_each_trial(results):
    holding = [
        file.parent.name
        for file in results.path.glob("*/*.json")
        if "powered by DeepSeek Harness" in file.read_text()
    ]
    assert (holding, len(list(results.path.glob("agents/*")))) == (["agents"], 2)
    for trial in results.trials:
        root = results.attempt(trial).trace.root
        assert "Be brief." in root.system_prompt
        assert [tool["name"] for tool in root.tool_definitions] == root.tools


def test_the_export_carries_the_whole_trace(results, project):
    assert project.run("export", "--run", results.path, "--case", "tests").code == 0
    trajectory = json.loads(min(results.path.glob("atif/*")).read_bytes())
    first = next(step for step in trajectory["steps"] if step["source"] == "agent")
    assert "Be brief." in trajectory["steps"][0]["message"]
    assert first["reasoning_content"].startswith("I should")
    assert "[exit code: 3]" in first["observation"]["results"][0]["content"]


@pytest.mark.slow
def test_the_example_passes(project):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/api"]
    ran = subprocess.run(command, cwd=CHECKOUT, env=project.environment, capture_output=True)
    assert b"3 passed" in ran.stdout, ran.stdout
