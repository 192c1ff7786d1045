"""`$DSH_EVALS_ROW` reaches hooks and commands, and never the agent."""

import json

import pytest
from pydantic import ValidationError

from dsh_assertions import Command
from dsh_provider import Task
from dsh_provider.spec.task import MAX_ROW_BYTES
from support.containers import BASE_IMAGE, require_engine
from support.jails import needs_jail
from support.models import bash
from support.slots import open_bench, results, status

ROW = json.dumps({"answer": "kumquat '$(touch x)' \n 名"}, ensure_ascii=False)
SHOW = 'printf %s "$DSH_EVALS_ROW"'
IN_CONTAINER = {"image": BASE_IMAGE, "workdir": "/app"}
LOOK = (
    "(env; cat /proc/[0-9]*/environ /.dsh-evals/given/*.sh) 2>&1 | tr '\\0' '\\n' "
    "| grep -a -o -e 'kumqua[t]' -e ^PATH= | sort -u"
)


@pytest.fixture(scope="module")
def bench():
    with open_bench() as opened:
        yield opened


def row_in(bench, workspace, service):
    workspace = workspace | {"setup": f"{SHOW}; {service} >/dev/null 2>&1 &", "teardown": SHOW}
    checks = [Command(run=SHOW, output_contains=[ROW])]
    attempt = bench.run(bash(LOOK), "Ok.", checks=checks, workspace=workspace, row=ROW)
    assert status(attempt) == "pass"
    assert [hook.output for hook in attempt.hooks] == [ROW, ROW]
    return results(attempt)


@needs_jail
def test_hooks_and_commands_get_the_row_and_a_jailed_agent_does_not(bench):
    assert row_in(bench, {}, "sleep 60") == ["PATH="]


@pytest.mark.slow
def test_in_a_container_too(bench):
    require_engine()
    assert row_in(bench, IN_CONTAINER, "env -u DSH_EVALS_ROW sleep 60") == ["PATH="]


@pytest.mark.slow
def test_a_service_that_would_show_the_row_in_a_container_stops_the_trial(bench):
    require_engine()
    attempt = bench.run("Ok.", workspace=IN_CONTAINER | {"setup": "sleep 60 &"}, row=ROW)
    assert (attempt.error.code, attempt.trace) == ("SETUP", None)
    assert "env -u DSH_EVALS_ROW" in attempt.error.message


def test_the_largest_row_arrives_and_a_larger_one_is_refused(bench):
    row = json.dumps("x" * (MAX_ROW_BYTES - 2))
    checks = [Command(run=f"{SHOW} | wc -c", output_contains=[str(MAX_ROW_BYTES)])]
    assert status(bench.run("Ok.", checks=checks, row=row)) == "pass"
    with pytest.raises(ValidationError, match="at most 127 KiB"):
        Task(prompt="Go.", row=row + " ")
