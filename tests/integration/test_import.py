"""`import` and `show --as-case`, on sessions that the bare SDK logged and on transcripts."""

import gzip
import json
import os
from dataclasses import replace

import pytest
import yaml
from deepseek_harness import DeepSeekHarness
from pydantic import BaseModel

import dsh_evals
from dsh_assertions import ExecutionHealth
from dsh_dataset_loader import Reply, load_datasets
from dsh_evals.rehearsal.draft_case import as_case
from dsh_evals.rehearsal.playback import Playback
from dsh_evals.store import RunFolder
from dsh_provider import Task
from support.history import rows
from support.project import CANDIDATE_KEY, check
from support.slots import open_bench
from support.transcripts import calls, dialogue, jsonl, says, user

HOME_KEY, PASTED_KEY, SAID_KEY = "home-7d1c9e42b6a8", "sk-" + "p4sted" * 4, "ghp_" + "s41d" * 6
FILES = {"notes.txt": "keep: {{ prompt }}\n", "url.txt": "file://notes.txt\n"}
TURNS = {"subagent": ["Tidy the notes."], "subagent_fork": ["file://Look.", "{{ prompt }} Tidy."]}


def script(tool, folder):
    def call(name, reference=None, **arguments):
        return {"calls": [{"name": name, "arguments": arguments, "reference": reference}]}

    child = [
        call("read", file_path=f"{folder}notes.txt"),
        call("edit", file_path="notes.txt", old_string="keep", new_string="lost"),
        call("read", file_path="notes.txt"),
        {"answer": "Edited."},
    ]
    first = [call("read", file_path="url.txt"), {"answer": "Seen."}] * (len(TURNS[tool]) - 1)
    last = [call(tool, child, description="tidy", prompt="Edit."), {"answer": "Waiting."}]
    return [Reply.model_validate(reply) for reply in (*first, *last, {"answer": "Tidied."})]


def playing(replies):
    """Its counts follow the conversation, and not the length of its folder's name."""
    playback = Playback(replies)

    def respond(request):
        said = sum(message["role"] == "assistant" for message in request.messages)
        return replace(
            playback(request), usage={"prompt_tokens": 100 + said, "completion_tokens": 7}
        )

    return respond


class Anything(BaseModel):
    pass


def log_with_the_bare_sdk(model, home, folder):
    route = {"api": "openai-completions", "baseURL": f"{model.origin}/v1", "apiKeyEnv": "KEY"}
    routes = {"providers": {"bare": route | {"models": [{"id": "scripted"}]}}}
    (patch := home / "route.yml").write_text(json.dumps([{"id": "llm-pi-ai", "config": routes}]))
    variables = {"KEY": "EMPTY", "DSH_TELEMETRY_DISABLED": "1", "DSH_AGENTS_HOME": os.devnull}
    where = {"cwd": str(folder), "dsh_home": str(home), "patches": (str(patch),)}
    with DeepSeekHarness(provider="bare", model="scripted", env=variables, **where) as harness:
        for tool, turns in TURNS.items():
            for name, text in FILES.items():
                (folder / name).write_text(text)
            model.respond = playing(script(tool, f"{folder}/"))
            for text in turns:
                harness.run(text, session_id=tool)
            harness.client.request("session/wait", {"sessionId": tool}, response_model=Anything)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


CHATS = jsonl(
    dialogue("polite", user("Hi."), *calls("look"), says("Hello."), user("Thanks, bye.")),
    dialogue("hands-over", user("Help."), *calls("transfer")),
    dialogue("rude", user("Hi."), says("Go away.")),
    '{"id": "torn", "messages": [',
    dialogue(
        "secrets",
        user(f"Use {PASTED_KEY} and {HOME_KEY}."),
        *calls("login", f"{CANDIDATE_KEY} {HOME_KEY} {PASTED_KEY}", password="hunter2-hunter2"),
        says(f"I used {HOME_KEY} and {SAID_KEY}."),
    ),
    dialogue("misled", user("Which key?"), says(f"It is {SAID_KEY.replace('s41d', 'z9z9')}.")),
)
CHECKS = [
    check("toolBehavior", scope="tree", forbidden=["transfer", "edit"]),
    {"type": "not-regex", "value": "used .* ghp_\\w{20}"},
    {"type": "not-contains", "value": "z9z9"},
    {"type": "llm-rubric", "value": "Is polite.", "sees": ["transcript"]},
]


@pytest.fixture(scope="module")
def project(shared_project):
    return shared_project


@pytest.fixture(scope="module")
def bench():
    with open_bench() as opened:
        yield opened


def trial_of(bench, replies, prompt, follow_ups, **workspace):
    bench.model.respond = playing(replies)
    task = Task(prompt=prompt, follow_ups=follow_ups, workspace=workspace)
    return bench.slot.run(bench.agent, task, [ExecutionHealth()])


@pytest.fixture(scope="module")
def live(project, bench, tmp_path_factory):
    """The same two sessions as trials, after the bare SDK has logged them in logs/home."""
    project.write("logs/home/.credentials.yaml", f"version: 1\nrefs: {{SHOP_KEY: {HOME_KEY}}}\n")
    (project.root / "logs/home/.credentials.yaml").chmod(0o600)
    project.write("logs/chats.jsonl.gz", gzip.compress(CHATS))
    log_with_the_bare_sdk(bench.model, project.root / "logs/home", tmp_path_factory.mktemp("w"))
    return {
        tool: trial_of(bench, script(tool, ""), prompt, follow_ups, files=FILES)
        for tool, (prompt, *follow_ups) in TURNS.items()
    }


@pytest.fixture(scope="module")
def imported(project, live):
    project.write("checks.yaml", CHECKS)
    project.judge.on("Go away.", json.dumps({"pass": False, "score": 0, "reason": "It is rude."}))
    before = contents(project.root / "logs")
    outcome = project.run("import", "--from", "logs", "--checks", "checks.yaml", "--out", "runs/a")
    assert contents(project.root / "logs") == before
    return outcome


def attempt_of(folder, case_id, candidate="imported"):
    results = dsh_evals.open_run(folder)
    (trial,) = [t for t in results.trials if (t.case_id, t.candidate) == (case_id, candidate)]
    return results.attempt(trial)


def story(attempt):
    def portable(call):
        return call.name, json.dumps(call.arguments).replace(f"{attempt.workspace}/", "")

    assert not any(call.result.is_error for call in attempt.trace.calls())
    sessions = attempt.trace.sessions
    return [([*map(portable, s.calls)], s.answer, s.status, s.stop_reason) for s in sessions]


@pytest.mark.parametrize("tool", TURNS)
def test_a_logged_session_has_the_calls_answer_and_tokens_of_a_live_trial(imported, live, tool):
    attempt = attempt_of(imported.folder, tool)
    assert story(attempt) == story(live[tool])
    assert (len(attempt.trace.sessions), attempt.answer) == (2, "Tidied.")
    assert attempt.usage == live[tool].usage
    assert attempt.usage.output == 7 * {"subagent": 7, "subagent_fork": 9}[tool]


def test_each_trace_gets_its_verdict_and_a_bad_line_stays_in_the_run(project, imported):
    causes = {t["caseId"]: (t["status"], *t["causes"]) for t in imported.results["trials"]}
    assert causes == {
        "subagent": ("fail", "dsh.tool.tree.forbidden.edit"),
        "subagent_fork": ("fail", "dsh.tool.tree.forbidden.edit"),
        "polite": ("pass",),
        "hands-over": ("fail", "dsh.tool.tree.forbidden.transfer"),
        "rude": ("fail", "llm-rubric"),
        "chats.jsonl.gz:4": ("error", "UNREADABLE"),
        "secrets": ("fail", "not-regex"),
        "misled": ("error", "not-contains"),
    }
    assert imported.code == dsh_evals.open_run(imported.folder).exit_code == 3
    assert "chats.jsonl.gz:4: it is not valid JSON" in imported.output
    assert len(rows(project)) == len(causes)
    assert not project.agent.requests


def test_no_secret_is_stored_printed_or_sent_to_the_judge(project, imported):
    stored = [*contents(imported.folder).values(), *contents(project.history).values()]
    sent = json.dumps([request.body for request in project.judge.requests])
    assert "I used" in sent
    everything = b"".join([*stored, imported.output.encode(), sent.encode()])
    secrets = (HOME_KEY, PASTED_KEY, SAID_KEY, CANDIDATE_KEY, "hunter2")
    assert [secret for secret in secrets if secret.encode() in everything] == []


@pytest.mark.parametrize("tool", TURNS)
def test_the_draft_loads_and_its_counterexample_plays(imported, live, bench, tmp_path, tool):
    ((record, result),) = RunFolder.open(imported.folder).graded([tool])
    (tmp_path / "guards.yaml").write_text(as_case(record, result))
    (case,) = load_datasets(tmp_path)[0].cases
    workspace = case.workspace.model_dump(include={"files", "setup"})
    script = case.counterexamples["as-seen"]
    played = trial_of(bench, script, case.prompt, case.follow_ups, **workspace)
    assert story(played) == story(live[tool])


@pytest.mark.slow
def test_a_rehearsal_stops_the_counterexample_with_the_suggested_assertion(project, imported, live):
    shown = project.run("show", "--run", imported.folder, "--case", "subagent_fork", "--as-case")
    guarded = shown.stdout.replace("# - {type", "- {type") + "  rehearse: {allow: [noop, echo]}\n"
    project.write("datasets/guards.yaml", guarded.encode())
    rehearsal = project.run("rehearse", "--jobs", "1")
    (proof,) = rehearsal.results["proofs"]
    assert proof["stoppedBy"] == {"as-seen": ["dsh.tool.tree.forbidden.edit"]}
    played = attempt_of(rehearsal.folder, "subagent_fork-guard", "as-seen")
    assert story(played) == story(live["subagent_fork"])
    said = [m.text for turn in played.trace.root.turns for m in turn.inputs if m.source == "user"]
    assert said == TURNS["subagent_fork"]
    assert "1: file://notes.txt" in played.trace.calls()[0].result.text
    assert [edit.text for edit in played.changes.edits] == ["lost: {{ prompt }}\n"]

    of_a_live_trial = project.run("show", "--run", rehearsal.folder, "--case", "*", "--as-case")
    (first,), (second,) = (yaml.safe_load(each.stdout) for each in (shown, of_a_live_trial))
    assert second | {"metadata": first["metadata"]} == first


@pytest.mark.slow
def test_what_a_transcript_does_not_record_is_undecided(project, imported, monkeypatch):
    timed = [
        {"type": "latency", "threshold": 600_000},
        {"type": "trace-span-duration", "value": {"max": 600_000}},
        {"type": "trace-error-spans"},
        {"type": "executionHealth"},
    ]
    for name in os.environ.keys() - project.environment.keys():
        monkeypatch.delenv(name)
    for name, value in project.environment.items():
        monkeypatch.setenv(name, value)
    checks = project.write("timed.yaml", timed)
    run = dsh_evals.run("import", project=project.root, from_=project.root / "logs", checks=checks)
    trials = {trial.case_id: trial for trial in run.trials}
    assert trials["subagent"].status == "pass"
    undecided = {each.type for each in trials["polite"].assertions if each.undecided}
    assert (trials["polite"].status, undecided) == ("error", {each["type"] for each in timed})


@pytest.mark.slow
def test_an_export_imports_again_and_the_two_runs_compare(project, imported):
    assert project.run("export", "--run", imported.folder, "--out", "atif").code == 0
    again = project.run("import", "--from", "atif", "--out", "runs/b", "--baseline", "runs/a")
    assert set(again.statuses) == set(imported.statuses) - {"chats.jsonl.gz:4"}
    assert set(again.statuses.values()) == {"pass"}
    for case_id in again.statuses:
        before, after = (attempt_of(run.folder, case_id) for run in (imported, again))
        assert (after.trace, after.workspace) == (before.trace, before.workspace)
    compared = project.run("diff", "--run", "runs/a", "--baseline", "runs/b")
    assert "hands-over" in compared.output
    assert "--repeat" not in compared.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cause"),
    [("regrade --run", "is an import"), ("e2e --resume", "is an import"), ("merge --run", "shard")],
)
def test_the_tasks_that_need_cases_say_why_not(project, imported, command, cause):
    refused = project.run(*command.split(), imported.folder)
    assert (refused.code, cause in refused.output) == (2, True)
