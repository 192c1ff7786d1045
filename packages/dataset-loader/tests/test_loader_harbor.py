import json

import pytest

from dsh_dataset_loader.promptfoo import generate_tests

ENTRY = {"d.yaml": "- harbor: _fixtures/*"}


def task(name="one", settings="", **other):
    """`other` replaces files by their stem, or with None leaves them out."""
    files = {
        "task.toml": settings,
        "instruction.md": f"Do {name}.",
        "environment/Dockerfile": "FROM scratch",
        "tests/test.sh": "true",
        "solution/solve.sh": "true",
    }
    chosen = {path: other.get(path.split("/")[-1].split(".")[0], t) for path, t in files.items()}
    return {f"_fixtures/{name}/{path}": text for path, text in chosen.items() if text is not None}


def test_each_task_is_a_case_named_after_its_folder(datasets):
    others = {"_fixtures/README.md": "Tasks.", "_fixtures/docs/a.md": "A."}
    settings = "[task]\ndescription = 'Sorts'\n[metadata]\ncategory = 'files'"
    first, second = datasets.cases(ENTRY | task("b", settings) | task("a") | others)
    assert (first.id, first.prompt, first.category) == ("a", "Do a.", None)
    assert (second.id, second.description, second.category) == ("b", "Sorts", "files")
    folder = datasets.root / "_fixtures/a"
    assert first.workspace.dockerfile == folder / "environment/Dockerfile"
    assert first.hidden == (folder / "tests", folder / "solution")
    health, reward = first.assertions
    assert health.config == {"allowToolErrors": ["*"]}
    assert reward.config == {"tests": str(folder / "tests"), "seconds": 600}


def test_only_the_reference_is_given_the_solution(datasets):
    settings = "agent.timeout_sec = 1500\nsolution.env.API_KEY = 'k'"
    case = datasets.case(ENTRY | task(settings=settings, solve="#!/usr/bin/env perl\n"))
    assert "solution" not in case.workspace.model_dump_json().lower()
    assert case.reference_workspace.folders["/solution"] == case.hidden[1]
    assert case.reference_workspace.env == {"SOLUTION_0": "k"}
    solve, *waits, answer = case.reference
    command = solve.calls[0].arguments["command"]
    assert 'API_KEY="$SOLUTION_0" /usr/bin/env perl /solution/solve.sh' in command
    # DSH holds one call for 600 s at most.
    assert (len(waits), answer.calls) == (2, [])


def test_each_step_is_a_turn_in_a_new_session_with_its_own_solution(datasets):
    settings = "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\nagent.timeout_sec = 5"
    own = {"a/instruction.md": "A", "b/instruction.md": "B", "b/solution/solve.sh": "true"}
    files = task(settings=settings) | {f"_fixtures/one/steps/{p}": text for p, text in own.items()}
    entry = "- harbor: _fixtures/*\n  options: {suffix: '!'}"
    case = datasets.case(files | {"d.yaml": entry})
    assert (case.prompt, case.follow_ups, case.new_sessions) == ("A!", ["B!"], (0,))
    assert [step.get("seconds") for step in case.workspace.harbor["steps"]] == [None, 5]
    apart = [step.pop("solution")["folder"] for step in case.workspace.harbor["steps"]]
    assert "solution" not in case.workspace.model_dump_json()
    solutions = [step["folders"]["/solution"] for step in case.reference_workspace.harbor["steps"]]
    assert [path.parent.name for path in solutions] == ["one", "b"]
    assert set(apart) == set(solutions) <= set(case.hidden)
    files["d.yaml"] = f"{entry}\n  followUps: [More]"
    datasets.refuses(files, "d.yaml:1 steps of its own")


def test_a_task_without_a_solution_has_no_reference(datasets):
    case = datasets.case(ENTRY | task(solve=None))
    assert (case.reference, case.reference_workspace) == (None, None)


def test_the_entry_wins_over_the_task_and_the_task_over_the_defaults(datasets):
    settings = """
        agent.timeout_sec = 50
        [environment]
        cpus = 2
        memory_mb = 512
        env = { A = "task", B = "task" }
        healthcheck.command = "test -e /ready"
    """
    case = datasets.case(
        {
            "d/_defaults.yaml": """
                workspace: {image: other, cpus: 1, setup: make}
                limits: {seconds: 10, steps: 5}
                assert: [{type: executionHealth, config: {allowToolErrors: [read]}}]
            """,
            "d/tasks.yaml": """
                - harbor: ../_fixtures/one
                  metadata: {caseId: mine}
                  options: {suffix: ' Be brief.'}
                  workspace: {memoryMb: 4096, env: {B: entry}}
                  assert: [{type: contains, value: done}]
                  reference: [{answer: done}]
            """,
        }
        | task(settings=settings)
    )
    workspace = case.workspace
    assert (case.id, case.prompt) == ("mine", "Do one. Be brief.")
    assert (case.limits.seconds, case.limits.steps) == (50, 5)
    assert (workspace.image, workspace.cpus, workspace.memory_mb) == (None, 2, 4096)
    assert workspace.env == {"A": "task", "B": "entry"}
    assert workspace.setup.index("test -e /ready") < workspace.setup.index("make")
    assert [a.type for a in case.assertions] == ["executionHealth", "contains", "harborReward"]
    assert case.assertions[0].config == {"allowToolErrors": ["*"]}
    assert (len(case.reference), case.reference_workspace) == (1, None)


def test_the_files_beside_a_prebuilt_image_are_its_workspace(datasets):
    files = task(settings="environment.docker_image = 'shop:1'", Dockerfile=None)
    case = datasets.case(ENTRY | files | {"_fixtures/one/environment/a.txt": "a"})
    assert case.workspace.source == datasets.root / "_fixtures/one/environment"


def test_a_pattern_leaves_tasks_out_before_they_are_read(datasets):
    entry = {"d.yaml": "- harbor: ['_fixtures/**', '!_fixtures/b*', '_fixtures/[c]']"}
    cases = datasets.cases(entry | task("a") | task("broken", "[") | task("[c]"))
    assert [case.id for case in cases] == ["[c]", "a"]


@pytest.mark.parametrize(
    ("settings", "files", "need"),
    [
        ("", {"trajectory.json": "{}"}, "an earlier conversation"),
        ("environment.gpus = 2", {}, "a GPU"),
        ("[[steps]]\nname = 'a'\nagent.network_mode = 'no-network'", {}, "another network"),
        ("environment.network_mode = 'allowlist'", {}, "a host allow-list"),
        ("agent.network_mode = 'no-network'", {}, "another network"),
        ("verifier.environment.gpus = 1", {}, "a GPU"),
        ("environment.memory = '64M'", {}, "under 128 MB"),
    ],
)
def test_a_task_that_needs_what_is_lacking_is_skipped(datasets, settings, files, need):
    more = {f"_fixtures/one/{path}": text for path, text in files.items()}
    (domain,) = datasets.domains(ENTRY | task(settings=settings, test=None) | more)
    (skipped,) = domain.skipped
    assert (domain.cases, skipped.id, skipped.domain) == ([], "one", "d")
    assert need in skipped.reason


def test_a_link_that_would_dangle_in_the_container_skips_the_task(datasets):
    tests = datasets.write(ENTRY | task()) / "_fixtures/one/tests"
    (tests / "same.sh").symlink_to("test.sh")
    assert datasets.case().id == "one"
    (tests / "data").symlink_to("../environment")
    assert "the link tests/data" in datasets.domains()[0].skipped[0].reason


def test_tasks_may_lie_within_a_domain(datasets):
    files = task() | {"_fixtures/one/environment/config.yaml": "port: 1"}
    inside = {path.replace("_fixtures", "d"): text for path, text in files.items()}
    assert datasets.case({"d/all.yaml": "- harbor: '*'"} | inside).id == "one"


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ("a = 1\n[agent\n", "2 not valid TOML"),
        ("a = 1\nb = '''\nopen", "3 not valid TOML"),
        ("a = 1\na = 2\n", "2 not valid TOML"),
        (b"a = 1\n# caf\xe9\n", "2 not UTF-8"),
        ("a = " + "[" * 5000, " nested too deep"),
        ("#" * 2**20 + "\n", " larger than 1 MiB"),
        (
            "# timeout_sec\n[verifier]\ntimeout_sec = 1\n[agent]\ntimeout_sec = 'soon'",
            "5 `agent.timeout_sec` is 'soon'; it must be a valid number",
        ),
        ("a = 1\nenvironment = { cpus = nan }", "2 `environment.cpus` is nan"),
        ("a = 1\nartifacts = ['/app/../etc']", "2 names no file or folder"),
        ("[[steps]]\nname = '../a'", "2 is no folder's name"),
        ("[[steps]]\nname = 'a'\n[[steps]]\nname = 'A'", "4 an earlier step has it"),
        ("[verifier]\nenvironment_mode = 'shared'\nenvironment = {}", "2 keep one"),
        ("a = 1\nagent = 3", "2 must be a table"),
        ("[environment]\ncpus = 1\nmemory = '2GB'", "3 is no size"),
        ("[environment]\nmemory_mb = 1\nmemory = '1G'", "3 differs from `memory_mb`"),
        ("a = 1\n[environment.healthcheck]\nretries = 1", "2 command` is missing"),
        (
            "[[environment.mcp_servers]]\nname = 'a'\nurl = 'http://a/'\n"
            "[[environment.mcp_servers]]\nname = 'b'\ntransport = 'stdio'",
            "5 needs a `command`",
        ),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_broken_task_toml_is_refused_with_its_line(datasets, settings, fault):
    datasets.refuses(ENTRY | task(settings=settings), f"_fixtures/one/task.toml:{fault}")


def test_a_task_toml_as_windows_saves_it_reads_the_same(datasets):
    settings = b"\xef\xbb\xbf[agent]\r\ntimeout_sec = 5\r\n"
    assert datasets.case(ENTRY | task(settings=settings)).limits.seconds == 5


def test_every_broken_task_is_reported_at_once(datasets):
    datasets.refuses(
        ENTRY
        | task("a", instruction="<!-- canary -->\n")
        | task("b", Dockerfile=None)
        | task("c", test=None)
        | task("d", test=b"#!/bin/bash\r\ntrue\r\n")
        | task("e", task=None)
        | task("f", instruction=None),
        "_fixtures/a/instruction.md: it is empty",
        "_fixtures/b/task.toml: has no image",
        "_fixtures/c/tests/test.sh: cannot read it",
        "_fixtures/d/tests/test.sh:1 CRLF",
        "_fixtures/e/task.toml: cannot read",
        "_fixtures/f/instruction.md: it is missing",
    )


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ("- harbor: nowhere/*", "1 relative to the YAML file"),
        ("- harbor: _fixtures", "1 write _fixtures/*"),
        ("- harbor: _fixtures/a/task.toml", "1 name the folder"),
        ("- harbor: _fixtures/old", "1 Terminal-Bench 1"),
        ("- harbor: '!_fixtures/a'", "1 every task is left out"),
        ("- harbor:", "1 is empty"),
        ("- harbor: _fixtures/a\n  vars: {prompt: Hi}", "2 instruction.md"),
        ("- harbor: _fixtures/*\n  metadata: {caseId: x}", "2 2 tasks cannot share one id"),
        ("- harbor: _fixtures/*\n- harbor: _fixtures/a", "2 duplicate id `a`"),
    ],
)
def test_a_bad_entry_is_refused(datasets, entry, fault):
    files = {"d.yaml": entry, "_fixtures/old/task.yaml": "a: 1"} | task("a") | task("b")
    datasets.refuses(files, f"d.yaml:{fault}")


def test_the_generator_gives_tasks_to_the_provider_and_names_the_skipped(datasets, capsys):
    root = datasets.write(ENTRY | task("a") | task("b", "environment.gpus = 1"))
    (test,) = generate_tests({"datasets": root})
    assert test["assert"][-1]["value"].endswith("dsh_checks.py:harborReward")
    assert json.loads(test["metadata"]["dsh"])["workspace"]["dockerfile"].endswith("Dockerfile")
    assert test["assert"][0]["weight"] == 0
    assert "solution" not in json.dumps(test)
    assert "Skipped b: it needs a GPU." in capsys.readouterr().err
