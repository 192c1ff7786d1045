"""`rehearse --mutate` finds the assertions that let a part of the work go missing."""

import json
import re
import textwrap

import pytest
import yaml

import dsh_evals
from support.containers import BASE_IMAGE, require_engine
from support.harbor_tasks import write_task
from support.planted import (
    INI,
    PLANTED,
    bash,
    call,
    edit,
    files,
    say,
    sound_case,
    weak_case,
    write,
)
from support.project import CANDIDATE_KEY, case, contains

FAIL = json.dumps({"pass": False, "score": 0, "reason": "It is not so."})
NO_SHELL = "calls-only-with-no-shell-and-no-spare-step"
NO_BAD_AGENTS = {"allow": ["noop", "echo"]}
RUBRIC = {"type": "llm-rubric", "value": "Wrote it.", "sees": ["a.txt"]}


def proofs_of(outcome):
    return {proof["caseId"]: proof for proof in outcome.results["proofs"]}


def survivors_of(outcome):
    return {id: [s["name"] for s in proof["survivors"]] for id, proof in proofs_of(outcome).items()}


def printed(outcome, case_id):
    """Return the YAML that the terminal shows for a case."""
    rest = outcome.stdout.partition(f"Survivors of {case_id}\n")[2]
    return re.match(r"counterexamples:\n(?: .*\n|\n)*", rest)[0]


def judged(case_id="judged"):
    reference = [write("a.txt", "Wisdom\n"), say()]
    return case(case_id, RUBRIC, files(exists=["a.txt"]), reference=reference)


@pytest.fixture(scope="module")
def small(shared_project):
    secret = [bash(f"echo {CANDIDATE_KEY} > /dev/null; echo password=hunter2hunter2 > a"), say()]
    shared_project.cases(
        weak_case(NO_SHELL),
        sound_case(NO_SHELL),
        weak_case("exists-only", rehearse={"allow": ["noop", "echo", "empties-a.txt"]}),
        case("secret", files(exists=["a"]), reference=secret),
        case("question", contains("4"), reference=[bash("echo 4"), say("4")]),
        judged(),
    )
    return shared_project


@pytest.fixture(scope="module")
def mutated(small):
    return small.run("rehearse", "--mutate", "--jobs", 2)


def test_a_survivor_breaks_its_case_though_no_call_could_have_spoiled_the_file(mutated):
    proofs = proofs_of(mutated)
    weak, sound = proofs[f"weak-{NO_SHELL}"], proofs[f"sound-{NO_SHELL}"]
    assert (weak["status"], sound["status"], mutated.code) == ("broken", "proven", 1)
    assert survivors_of(mutated)[weak["caseId"]] == [
        "undoes-app.ini",
        "empties-app.ini",
        "deletes-app.ini",
    ]
    assert weak["reasons"][0] == "the mutant undoes-app.ini passes it: it leaves app.ini as it was"
    assert (sound["survivors"], sound["mutants"]["stopped"]) == ([], 6)


def test_a_call_that_fails_for_want_of_a_dropped_one_is_dropped_too(mutated):
    trials = json.loads((mutated.folder / "mutants/results.json").read_bytes())["trials"]
    causes = [t["causes"] for t in trials if t["candidate"] == "drops-call-1-read"]
    assert causes == [["dsh.tool.tree.required.edit"], ["dsh.files.contains.app.ini"]]


def test_a_mutant_with_the_references_files_and_answer_is_not_counted(mutated):
    proof = proofs_of(mutated)["question"]
    assert (proof["status"], proof["mutants"]["sameAsReference"]) == ("proven", 1)
    assert "only counterexamples can test: question." in mutated.stdout


def test_a_case_may_allow_one_mutant_and_be_proven_by_the_others(mutated):
    proof = proofs_of(mutated)["weak-exists-only"]
    assert (proof["status"], proof["survivors"], proof["mutants"]["passed"]) == ("proven", [], 1)


def test_a_mutant_that_only_a_judge_could_stop_is_no_survivor(small, mutated):
    proof = proofs_of(mutated)["judged"]
    assert (proof["status"], proof["survivors"]) == ("unproven", [])
    assert "only llm-rubric could stop empties-a.txt" in proof["reasons"]
    assert small.judge.requests == small.agent.requests == []


def test_every_report_shows_the_survivors_and_masks_secrets(mutated):
    for name in ("summary.md", "report.html"):
        text = (mutated.folder / name).read_text()
        assert "undo: app.ini" in text
        assert "The assertions stopped" in text
        assert "Passed but not listed: " in text
    assert "hunter2" not in (mutated.folder / "summary.md").read_text()
    assert "password=hunter2hunter2" in printed(mutated, "secret")
    for file in mutated.folder.rglob("*.*"):
        assert CANDIDATE_KEY.encode() not in file.read_bytes(), file


def test_mutants_count_in_no_rate_and_the_api_reads_them(mutated):
    results = dsh_evals.open_run(mutated.folder)
    assert list(results.summary) == ["reference", "noop", "echo"]
    assert results.proofs[0].survivors[0].script[-1]["then"] == {"undo": "app.ini"}


def test_files_that_are_the_users_are_never_spoiled(small):
    own = small.write("own/app.ini", "port = 80\n")
    small.write("config/own.yaml", {"cwd": str(own.parent), "inPlace": True})
    reference, bad = [*edit("app.ini", "80", "90"), say()], [say() | {"then": {"empty": "app.ini"}}]
    small.write("other/a.yaml", [case("mutated", contains("x"), reference=reference)])
    small.write("other/b.yaml", [case("pasted", contains("x"), counterexamples={"bad": bad})])
    for flags in (["--case", "mutated", "--mutate"], ["--case", "pasted"]):
        refused = small.run(
            "rehearse", "--datasets", "other", "--candidate", "config/own.yaml", *flags
        )
        assert (refused.code, "they would be yours" in refused.output) == (2, True)
    assert own.read_text() == "port = 80\n"


@pytest.mark.slow
def test_a_regrade_tries_mended_assertions_on_the_stored_mutants(small, mutated):
    mended = sound_case(NO_SHELL) | {"metadata": {"caseId": f"weak-{NO_SHELL}"}}
    small.write("mended/demo.yaml", [mended, weak_case("exists-only")])
    again = small.run("regrade", "--run", mutated.folder, "--datasets", "mended")
    assert survivors_of(again) == {f"weak-{NO_SHELL}": [], "weak-exists-only": ["empties-a.txt"]}
    assert [proof["status"] for proof in proofs_of(again).values()] == ["proven", "broken"]


@pytest.mark.slow
def test_the_judge_sees_only_the_mutants_that_nothing_else_stops(project):
    project.cases(judged("lenient") | {"rehearse": NO_BAD_AGENTS})
    outcome = project.run("rehearse", "--mutate", "--judge")
    assert survivors_of(outcome) == {"lenient": ["empties-a.txt"]}
    assert len(project.judge.requests) == 2


@pytest.mark.slow
def test_dropping_a_subagent_drops_the_answer_that_waited_for_it(project):
    reader = call("subagent", description="R", prompt="Look.", reference=[bash("ls"), say("None.")])
    question = call("ask_user_question", questions=[{"id": "q", "question": "Sure?"}])
    reference = [reader, say("Waiting."), question, write("a.txt", "1"), say()]
    user = {"replies": [{"say": "Yes."}]}
    project.cases(case("waits", files(equals={"a.txt": "1"}), reference=reference, user=user))
    (proof,) = project.run("rehearse", "--mutate").results["proofs"]
    assert (proof["status"], proof["mutants"]["sameAsReference"]) == ("proven", 2)


@pytest.mark.slow
def test_a_large_reference_gets_a_bounded_number_of_mutants(project):
    reference = [bash("for n in $(seq 40); do echo $n > $n.txt; done"), say()]
    sound = files(equals={f"{n}.txt": str(n) for n in range(1, 41)})
    project.cases(case("many", sound, reference=reference))
    outcome = project.run("rehearse", "--mutate")
    counts = proofs_of(outcome)["many"]["mutants"]
    assert (counts["stopped"], counts["leftOut"], outcome.code) == (60, 21, 0)
    assert "Mutants were left out in: many (21)." in outcome.stdout


@pytest.mark.slow
def test_every_planted_weakness_is_found_and_its_survivors_can_be_pasted(project):
    weak, sound = list(map(weak_case, PLANTED)), list(map(sound_case, PLANTED))
    project.cases(*weak, *sound)
    outcome = project.run("rehearse", "--mutate", "--jobs", 2)
    proofs, survivors = proofs_of(outcome), survivors_of(outcome)
    assert len(PLANTED) == 20
    assert {id for id, names in survivors.items() if names} == {f"weak-{n}" for n in PLANTED}
    assert {proofs[f"sound-{name}"]["status"] for name in PLANTED} == {"proven"}

    entries = [
        yaml.safe_dump([each | {"rehearse": NO_BAD_AGENTS}])
        + textwrap.indent(printed(outcome, f"weak-{name}"), "  ")
        for name in PLANTED
        for each in (weak_case(name), sound_case(name))
    ]
    project.write("datasets/demo.yaml", "\n".join(entries))
    proofs = proofs_of(project.run("rehearse", "--jobs", 2))
    for name in PLANTED:
        names = survivors[f"weak-{name}"]
        passing = [f"{each}, a counterexample, passes it" for each in names]
        assert proofs[f"weak-{name}"]["reasons"] == passing
        assert list(proofs[f"sound-{name}"]["stoppedBy"]) == names


@pytest.mark.slow
def test_mutants_run_in_containers_and_a_harbor_survivor_can_be_pasted(project):
    project.environment |= require_engine()
    solve = "#!/bin/bash\necho 1 > a.txt; echo 2 > b.txt\n"
    reward = "grep -qs 2 b.txt && r=1 || r=0; echo $r > /logs/verifier/reward.txt"
    write_task(project, "half", reward, files={"solution/solve.sh": solve})
    harbor = {"harbor": "../tasks/half", "rehearse": NO_BAD_AGENTS}
    workspace = {"image": BASE_IMAGE, "workdir": "/app", "files": {"app.ini": INI}}
    inside = {"workspace": workspace, "rehearse": NO_BAD_AGENTS}
    reads = [bash("cat app.ini"), *PLANTED["one-of-two-adjacent-lines"][2]["reference"]]
    project.cases(harbor, weak_case("one-of-two-adjacent-lines", reference=reads, **inside))
    outcome = project.run("rehearse", "--mutate", "--jobs", 2)
    assert survivors_of(outcome) == {
        "half": ["deletes-a.txt", "empties-a.txt"],
        "weak-one-of-two-adjacent-lines": ["undoes-app.ini-line-3"],
    }
    project.cases(harbor | yaml.safe_load(printed(outcome, "half")))
    (proof,) = project.run("rehearse", "--jobs", 2).results["proofs"]
    assert proof["reasons"][0] == "deletes-a.txt, a counterexample, passes it"
