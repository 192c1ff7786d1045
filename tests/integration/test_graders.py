"""What a judge or a script says is read as it was meant, and never costs a run its results."""

import json
import sys

import pytest

from support.project import case

CLOSED = "model-graded-closedqa"


def drafts(first, last):
    return f"Draft: {json.dumps(first)}\nOn reflection:\n{json.dumps(last, indent=1)}"


def scored(score):
    return {"reason": "So.", "score": score, "steps": ["Read it."]}


JUDGED = [
    ("llm-rubric", r'{"pass": false, "reason": "cut \ud83d"}', "fail", "cut ?"),
    ("llm-rubric", '{"pass": false, "reason": ["a", "b"]}', "fail", '["a","b"]'),
    ("llm-rubric", '{"pass": "Yes"}', "pass", ""),
    ("llm-rubric", '{"pass": "unknown"}', "error", "no verdict"),
    ("not-llm-rubric", '{"pass": "N/A"}', "error", "no verdict"),
    ("factuality", drafts({"category": "C"}, {"category": "D"}), "fail", "Category D"),
    ("factuality", drafts({"category": "D"}, {"category": "C"}), "pass", ""),
    ("factuality", "In short (no idea) it is (D).", "fail", "it is (D)"),
    ("model-graded-factuality", "(A) does not apply. Answer: (D)", "error", "no verdict"),
    ("g-eval", drafts(scored(9), scored(1)), "fail", "So."),
    ("g-eval", drafts(scored(1), scored(9)), "pass", ""),
    (CLOSED, "It does.\nY\nY", "pass", ""),
    (CLOSED, "It does not: **N**", "fail", "does not meet"),
    (CLOSED, "I need more. SORRY", "error", "no verdict"),
    (CLOSED, "UNKNOWN", "error", "no verdict"),
    ("conversation-relevance", drafts({"verdict": "yes"}, {"verdict": "no"}), "fail", "0 out of 1"),
    ("context-faithfulness", "Verdict: Yes", "pass", ""),
    ("context-faithfulness", "I cannot tell.", "error", "no verdict"),
]
SCRIPTS = [
    ("javascript", "({pass: false, score: 0, reason: '😀'[0]})", "fail", "javascript: ?"),
    ("javascript", "({pass: true, score: 1, reason: '', namedScores: {['😀'[0]]: 1}})", "pass", ""),
    ("javascript", "JSON.parse(output).ok", "fail", "not valid JSON"),
    ("javascript", "output.includes((", "error", "Unexpected token"),
    ("python", "int(output) > 1", "fail", "ValueError"),
    ("python", "output ==", "error", "SyntaxError"),
    ("python", "import not_installed\nreturn True", "error", "not_installed"),
    ("python", "file://_fixtures/check.py:is_done", "pass", ""),
    ("python", "file://_fixtures/check.py:is_code", "fail", "SyntaxError"),
    ("python", "file://_fixtures/check.py:absent", "error", "absent"),
    ("python", "__import__('re').search('Done', output)", "error", "serializ"),
    ("not-python", "file://_fixtures/broken.py", "error", "ZeroDivisionError"),
]
CHECK = """
    def is_done(output, context):
        return output == "Done."

    def is_code(output, context):
        return bool(compile(output, "answer", "exec"))
"""


@pytest.fixture(scope="module")
def run(shared_project):
    project, cases = shared_project, []
    project.write("datasets/_fixtures/check.py", CHECK)
    project.write("datasets/_fixtures/broken.py", "1 / 0")
    for index, (kind, reply, _, _) in enumerate(JUDGED):
        name = f"judged-{index:02}"
        project.judge.on(name, reply)
        variables = dict.fromkeys(["prompt", "query", "context"], name)
        cases.append(case(name, {"type": kind, "value": name}, vars=variables))
    for index, (kind, value, _, _) in enumerate(SCRIPTS):
        cases.append(case(f"script-{index}", {"type": kind, "value": value}))
    project.cases(*cases)
    return project.run("e2e", "--jobs", "2")


@pytest.mark.parametrize("index", range(len(JUDGED)))
def test_a_judges_reply(run, index):
    name, (_, _, status, reason) = f"judged-{index:02}", JUDGED[index]
    assert run.statuses[name] == status
    assert reason in run.reasons(name)


@pytest.mark.parametrize("index", range(len(SCRIPTS)))
def test_a_script_fails_the_agent_only_over_its_answer(run, index):
    name, (_, _, status, reason) = f"script-{index}", SCRIPTS[index]
    assert run.statuses[name] == status
    assert reason in run.reasons(name)
    assert "node_modules" not in json.dumps(run.trial(name))


@pytest.mark.slow
def test_a_python_that_does_not_start_is_an_error(run, shared_project):
    only = ("--run", run.folder, "--case", "script-7")
    again = shared_project.run("regrade", *only, env={"PROMPTFOO_PYTHON": "no-such-python"})
    assert again.statuses == {"script-7": "error"}
    assert "Python 3 not found" in again.output


@pytest.mark.slow
def test_a_python_that_is_slow_to_start_is_no_fault(run, shared_project):
    slow = shared_project.write("slow-python", f'#!/bin/sh\nsleep 3\nexec "{sys.executable}" "$@"')
    slow.chmod(0o755)
    only = ("--run", run.folder, "--case", "script-7")
    again = shared_project.run("regrade", *only, env={"PROMPTFOO_PYTHON": str(slow)})
    assert again.statuses == {"script-7": "pass"}
