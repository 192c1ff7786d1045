"""What of a case's own graders makes it another case, and what is hidden with the exam."""

import shutil

import pytest

from dsh_evals.config.project import Project
from dsh_evals.running.plan import Planner
from dsh_provider import Lab
from support import project as support
from support.project import case

FUNCTION = {"type": "check", "value": "file://../graders/checks.py:fine"}
RUBRIC = {"type": "llm-rubric", "value": "Is wise."}


def fingerprints(root):
    project = Project(root, root / "datasets")
    (planned,) = Planner(project, Lab({})).cases(project.cases())
    return planned.info.task_fingerprint, planned.info.fingerprint


@pytest.fixture
def project(tmp_path):
    made = support.Project(tmp_path / "one")
    made.write("graders/checks.py", "import shop\ndef fine(trial): return True")
    made.write("graders/shop.py", "")
    made.cases(case("only", FUNCTION, RUBRIC))
    return made


def test_neither_counterexamples_nor_the_checkouts_place_change_a_case(project, tmp_path):
    before = fingerprints(project.root)
    project.cases(case("only", FUNCTION, RUBRIC, counterexamples={"lazy": [{"answer": "No."}]}))
    assert fingerprints(shutil.copytree(project.root, tmp_path / "two")) == before


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("graders/checks.py", "import shop\ndef fine(trial): return False"),
        ("graders/shop.py", "PRICE = 2"),
        ("datasets/demo.yaml", [case("only", FUNCTION, RUBRIC | {"sees": ["changes"]})]),
    ],
)
def test_a_changed_grader_changes_the_grading_and_not_the_task(project, path, content):
    task, whole = fingerprints(project.root)
    project.write(path, content)
    assert fingerprints(project.root)[0] == task
    assert fingerprints(project.root)[1] != whole


@pytest.mark.parametrize(
    ("kind", "note", "changes"),
    [("llm-rubric", "new", False), ("javascript", "", False), ("javascript", "new", True)],
)
def test_a_new_column_changes_a_case_only_if_a_script_could_read_it(project, kind, note, changes):
    rows = {"rows": "file://_fixtures/t.csv", "prompt": "{{ row.q }}"}
    project.cases(case("only", {"type": kind, "value": "true"}, **rows))
    project.write("datasets/_fixtures/t.csv", "q\nWhy?\n")
    before = fingerprints(project.root)
    project.write("datasets/_fixtures/t.csv", f"q,note\nWhy?,{note}\n")
    assert (fingerprints(project.root) != before) == changes
    project.write("datasets/_fixtures/t.csv", "q\nHow?\n")
    assert fingerprints(project.root) != before
