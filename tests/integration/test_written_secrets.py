"""A secret that is written in a candidate's `env` or `mcpServers` is not stored or printed."""

import gzip
import sys

import pytest

from dsh_provider import Candidate
from support.jails import MCP_SERVER
from support.models import ScriptedAgent, bash
from support.project import Project, case, check

SECRETS = ("tok-5d1e8b37", "pw7c2a9f41", "srv-93be60d2", "arg-1f84c7a5", "url-6a0d3e92")


def candidate(secrets, stage):
    token, password, of_server, argument, in_url = secrets
    server = {
        "name": "db",
        "command": sys.executable,
        "args": ["../server/db.py", "--token", argument, f"http://db.test/?api_key={in_url}"],
        "env": {"DB_PASSWORD": of_server, "STAGE": stage},
    }
    env = {"SHOP_TOKEN": token, "DB_URL": f"postgres://me:{password}@db/shop", "STAGE": stage}
    return {"env": env, "mcpServers": [server]}


def case_with_command(more=""):
    return case("a", check("command", run=f'test "${{SHOP_TOKEN%-*}}" = tok{more}'))


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    with ScriptedAgent() as agent:
        project = Project(tmp_path_factory.mktemp("written") / "project", agent)
        agent.on("a", bash("echo $SHOP_TOKEN $DB_URL"), "Ok.")
        project.write("server/db.py", MCP_SERVER)
        project.write("config/one.yaml", candidate(SECRETS, "staging"))
        project.write("config/two.yaml", candidate(SECRETS, "production"))
        project.cases(case_with_command())
        both = ("--candidate", "config/one.yaml", "--candidate", "config/two.yaml")
        yield project, project.run("e2e:compare", *both)


def test_it_reaches_the_trial_and_no_file_or_output(compared):
    project, run = compared
    assert [trial["status"] for trial in run.results["trials"]] == ["pass", "pass"]
    contents = {"output": run.output.encode()}
    for file in (*run.folder.rglob("*"), *project.history.rglob("*")):
        if file.is_file():
            content = file.read_bytes()
            contents[file.name] = gzip.decompress(content) if file.suffix == ".gz" else content
    assert [(n, s) for n, held in contents.items() for s in SECRETS if s.encode() in held] == []
    assert b"postgres://me:[masked]@db/shop" in contents["run.json"]
    assert b"production" in contents["run.json"]


def test_a_regrade_gives_no_command_the_masked_value(compared):
    project, run = compared
    project.cases(case_with_command(" && true"))
    again = project.run("regrade", "--run", run.folder)
    assert again.results["trials"] == []
    assert "`env` was stored masked" in again.output


@pytest.mark.parametrize(
    ("env", "args", "secrets"),
    [
        ({"A_TOKEN": "${MINE:-fall-back1}", "B_TOKEN": "${MINE}"}, [], {"fall-back1"}),
        ({"DB_PASS": "swordfish", "SHOP_KEY": "a1" * 8}, [], {"swordfish", "a1" * 8}),
        ({"GITHUB": "ghp_" + "a" * 20, "PIN_CODE": "493817"}, [], {"ghp_" + "a" * 20, "493817"}),
        ({}, ["--header", "Authorization: Bearer abc-12345"], {"abc-12345"}),
        ({}, ["--api-key=abc-12345", "--key", "b2" * 8], {"abc-12345", "b2" * 8}),
        ({"MAX_TOKENS": 100000, "CACHE_KEY": "second", "CREDENTIALS": sys.executable}, [], set()),
        ({}, ["--no-token", "--verbose", "--port", "123456"], set()),
        ({"DB": "postgres://app:${DB_PASS}@db/x", "AUTHORIZATION": "Bearer ${MINE}"}, [], set()),
        ({"COOKIE": "a=${MINE}; sid=abc-12345"}, [], {"a=${MINE}; sid=abc-12345"}),
    ],
)
def test_a_secret_is_found_by_its_name_or_its_shape(env, args, secrets):
    server = {"name": "db", "command": "db", "args": args}
    more = {"additionalSecretKeys": ["pin_code"]}
    written = Candidate.model_validate({"env": env, "mcpServers": [server], "evalData": more})
    assert written.written_secrets == secrets
