"""Bad input is exit 2 with its cause, before any model call and with no run folder."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.project import CHECKOUT, case, contains

RUBRIC = {"type": "llm-rubric", "value": "Is polite."}
NO_JUDGE = {"JUDGE_BASE_URL": "", "JUDGE_MODEL_NAME": "", "JUDGE_API_KEY": ""}
NO_CANDIDATE = {"CANDIDATE_BASE_URL": "", "CANDIDATE_MODEL_NAME": "", "CANDIDATE_API_KEY": ""}


def refusal(project, *arguments, env=None):
    outcome = project.finish(project.start(*arguments, env=env))
    assert outcome.code == 2
    assert project.agent.requests == project.judge.requests == []
    assert not (project.root / "runs").exists()
    return outcome.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("e2e --jobs many", "--jobs many"),
        ("e2e --shard 3/2", "I from 1 to N"),
        ("e2e --min-pass-rate 80", "--min-pass-rate 80"),
        ("e2e --domain dmeo", "did you mean demo?"),
        ("e2e --case hello --case nope*", "--case nope* matches no case"),
        ("e2e --max-cost 1", "needs a `price`"),
        ("e2e --candidate gone.yaml", "gone.yaml"),
        ("e2e --baseline datasets", "datasets is not a run"),
        ("e2e --out config", "config is not empty"),
        (
            "e2e:compare --candidate config/candidate.yaml --candidate config/candidate.yaml",
            "label",
        ),
        ("show --case hello", "holds no run"),
        ("regrade", "--run"),
    ],
)
def test_a_bad_flag_value_is_refused(project, arguments, message):
    project.cases(case("hello"))
    assert message in refusal(project, *arguments.split())


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        (RUBRIC, "set JUDGE_MODEL_NAME, JUDGE_BASE_URL, JUDGE_API_KEY in .env"),
        ({"type": "assert-set", "assert": [RUBRIC | {"type": "not-llm-rubric"}]}, "needs a judge"),
        ({"type": "similar", "value": "hi"}, "hosted embedding model"),
        ({"type": "context-faithfulness"}, "needs `vars.query`"),
        ({"type": "max-score"}, "compares candidates"),
    ],
)
def test_an_assertion_that_nothing_can_grade_is_refused_at_its_line(project, assertion, message):
    project.cases(case("hello"), case("graded", assertion))
    said = refusal(project, "e2e", env=NO_JUDGE)
    assert message in said
    assert said.startswith("datasets/demo.yaml:")


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ({"id": "openai:chat:m", "config": {"apiKeyEnvar": "CANDIDATE_API_KEY"}}, "candidate's"),
        ("openai:chat:m", "set OPENAI_API_KEY"),
        ({"id": "openai:chat:m", "config": {"apiBaseUrl": None}}, "`config.apiBaseUrl`"),
        ({"id": "openai:chat:m", "config": {"apiKeyEnvar": ["X"]}}, "`config.apiKeyEnvar`"),
        ({"text": ["a"]}, "malformed"),
    ],
)
def test_a_judge_that_cannot_work_or_borrows_the_candidates_key_is_refused(
    project, provider, message
):
    project.cases(case("graded", RUBRIC))
    project.write("config/judger.yaml", {"options": {"provider": provider}})
    assert message in refusal(project, "e2e")


def test_with_no_model_anywhere_it_says_what_to_set(project):
    project.cases(case("hello"))
    assert "set CANDIDATE_BASE_URL" in refusal(project, "e2e", env=NO_CANDIDATE)


def test_a_misspelt_candidate_key_suggests_the_nearest(project):
    project.cases(case("hello"))
    project.write("config/candidate.yaml", "profile: sdk\nreasoningEfort: low\n")
    said = refusal(project, "e2e")
    assert (
        "config/candidate.yaml:2: unknown key `reasoningEfort`; did you mean `reasoningEffort`?"
        in said
    )


def test_a_workspace_past_the_size_limit_is_refused(project):
    with project.write("datasets/_fixtures/big/disk.img", b"").open("wb") as image:
        image.truncate(2**30 + 1)
    project.cases(case("hello", workspace={"from": "_fixtures/big"}))
    assert "1 GiB" in refusal(project, "e2e")


def test_in_place_refuses_a_case_that_brings_files(project):
    project.candidate(cwd="..", inPlace=True)
    project.cases(case("hello", workspace={"files": {"a": "b"}}))
    assert "would overwrite yours" in refusal(project, "e2e")


def test_offline_it_says_what_is_missing(project, promptfoo, tmp_path):
    project.cases(case("hello"))
    with_node = f"{promptfoo.node.parent}:{project.environment['PATH']}"
    offline = {
        "DSH_EVALS_CACHE": str(tmp_path / "cache"),
        "PATH": with_node,
        "npm_config_offline": "true",
        "npm_config_cache": str(tmp_path / "npm"),
    }
    assert "promptfoo 0.126.0 is missing" in refusal(project, "e2e", env=offline)


@pytest.mark.parametrize("program", ["invoke", "dsh-evals"])
@pytest.mark.parametrize("words", [["e2e", "--typo"], ["e2ee"], ["e2e", "--repeat"]], ids=" ".join)
def test_a_usage_error_exits_with_2(program, words):
    command = [Path(sys.executable).with_name(program), *words]
    ran = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (ran.returncode, "--help lists the tasks" in ran.stderr) == (2, True)


@pytest.mark.parametrize("flag", ["--sample", "--sample=4"])
def test_a_flag_of_other_tasks_is_refused_with_their_names(project, flag):
    ran = project.run("rehearse", flag)
    assert ran.code == 2
    assert "--sample works only after these tasks: e2e, e2e:compare, ablate." in ran.output


def test_a_domain_after_the_task_is_not_taken_for_a_second_task(project):
    project.cases(case("hello", contains("x")), domain="smoke")
    project.write("tasks.py", (CHECKOUT / "tasks.py").read_text())
    command = [sys.executable, "-m", "invoke", "e2e", "smoke"]
    ran = subprocess.run(command, cwd=project.root, env=project.environment, capture_output=True)
    assert ran.returncode == 2
    assert b"e2e --domain smoke" in ran.stderr
    assert project.agent.requests == []
