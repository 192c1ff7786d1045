import os
import shutil
import threading

import pytest

from dsh_assertions import CHECKS, ModelError, promptfoo
from dsh_dataset_loader.assertion_types import OWN_TYPES, OWN_WITH_TURN
from dsh_evals.analysis.comparison import changed_candidate
from dsh_evals.cli.progress import Progress
from dsh_evals.config.project import Project
from dsh_evals.config.selection import in_shard
from dsh_evals.errors import RefusalError
from dsh_evals.running.fingerprint import Fingerprints
from dsh_evals.running.plan import Planner
from dsh_evals.running.runner import Runner
from dsh_evals.running.schedule import Schedule, interleave
from dsh_evals.store import CandidateInfo, Manifest, RunFolder, TrialKey, TrialRecord
from dsh_evals.store.folder import file_stem
from dsh_provider import Agent, Attempt, Candidate, Lab
from support import project as support
from support.project import case, check

FILES = ["start/a.txt", "hidden/test.py", "seed.sh", "check.js", "server.py", "prompt.txt"]
FILES += ["seed.db", "more.py", "local.py"]


def plan(root):
    project = Project(root, root / "datasets")
    cases = project.all_cases
    return Planner(project, Lab({})).cases(cases)


@pytest.fixture
def project(tmp_path):
    made = support.Project(tmp_path / "one")
    for name in FILES:
        made.write(f"datasets/_fixtures/{name}", "before")
    made.write("datasets/_fixtures/patch.yml", "- {id: mcp, config: {args: [server.py]}}")
    made.write("datasets/demo/_defaults.yaml", {"runtime": {"patches": ["../_fixtures/patch.yml"]}})
    setup = 'sh "$DSH_EVALS_CASE_DIR/_fixtures/seed.sh" >> "$DSH_EVALS_CASE_DIR/_fixtures/out.txt"'
    setup += "; cp $DSH_EVALS_CASE_DIR/_fixtures/seed.db ."
    setup += "; python ${DSH_EVALS_DATASETS}/_fixtures/more.py"
    setup += '; cd "$DSH_EVALS_CASE_DIR" && python _fixtures/local.py'
    made.cases(
        case(
            "only",
            check("command", run="true", **{"from": "_fixtures/hidden"}),
            {"type": "javascript", "value": "file://_fixtures/check.js"},
            prompt="file://_fixtures/prompt.txt",
            workspace={"from": "_fixtures/start", "setup": setup},
        )
    )
    return made


@pytest.mark.parametrize("name", FILES)
def test_a_fingerprint_covers_the_files_that_a_case_refers_to(project, name):
    (before,) = plan(project.root)
    project.write(f"datasets/_fixtures/{name}", "after")
    (after,) = plan(project.root)
    assert before.info.fingerprint != after.info.fingerprint
    only_grading = name in ("hidden/test.py", "check.js")
    assert (before.info.task_fingerprint == after.info.task_fingerprint) is only_grading


def test_a_fingerprint_ignores_the_checkouts_place_litter_and_what_a_hook_writes(project, tmp_path):
    (before,) = plan(project.root)
    project.write("datasets/_fixtures/out.txt", "a line")
    project.write("datasets/_fixtures/start/__pycache__/a.pyc", "cache")
    (after,) = plan(shutil.copytree(project.root, tmp_path / "two"))
    assert before.info == after.info


@pytest.mark.parametrize("name", ["AGENTS.md", "skills/greet/SKILL.md"])
def test_a_candidates_settings_cover_what_the_users_agents_folder_adds(project, name):
    def settings(**more):
        variables = {"HOME": str(project.root / "home"), "DSH_HOME": os.devnull, **more}
        agent = Agent.resolve(Candidate(), variables)
        return Fingerprints(project.root, Lab({}).fixture).candidate(agent)

    seen = [settings(), settings(DSH_BUNDLED_SKILL_DIR="/skills")]
    for text in ("Be terse.", "Be kind."):
        project.write(f"home/.agents/{name}", text)
        seen.append(settings())
    assert seen[0] == {}
    assert len(set(map(str, seen))) == 4


def test_a_homes_dotenv_is_a_setting_but_not_its_keys_nor_for_a_run_that_predates_it(project):
    def info(dotenv, **more):
        home = project.write("home/.env", dotenv).parent
        agent = Agent.resolve(Candidate(), {"HOME": os.devnull, "DSH_HOME": str(home)})
        settings = Fingerprints(project.root, Lab({}).fixture).candidate(agent)
        return CandidateInfo(label="a", fingerprint="", settings=settings, **more)

    here, there = (info(f"DEEPSEEK_BASE_URL=http://{host}") for host in ("here", "there"))
    assert list(changed_candidate(here, there)) == ["dshHome.env"]
    assert "http://here" not in str(here.settings)
    assert info("# Keys\nDEEPSEEK_API_KEY=sk-0123456789\nGATEWAY_KEY=abcdefghij").settings == {}
    assert changed_candidate(info("", unrecorded_settings=["dshHome.env"]), here) == {}


def test_the_loader_and_the_entry_points_know_every_check():
    assert set(CHECKS) == set(promptfoo.__all__)
    written = set(CHECKS) - {"harborReward"}  # The loader adds that one to a Harbor task itself.
    with_turn = {name for name in written if "turn" in CHECKS[name].model_fields}
    for name, listed, checks in (
        ("OWN_TYPES", OWN_TYPES, written),
        ("OWN_WITH_TURN", OWN_WITH_TURN, with_turn),
    ):
        where = f"{name} in packages/dataset-loader/src/dsh_dataset_loader/assertion_types.py"
        missing, gone = sorted(checks - set(listed)), sorted(set(listed) - checks)
        assert not missing, f"The loader does not know {missing}. Add it to {where}."
        assert not gone, f"No check fits {gone}. Remove it from {where}."


def test_a_case_is_in_one_shard_by_a_rule_that_does_not_change():
    shards = [[i for i in (1, 2, 3) if in_shard(name, (i, 3))] for name in ("a", "b", "c", "同步")]
    assert shards == [[2], [3], [2], [2]]


def test_trial_files_have_safe_and_distinct_names():
    ids = ["Case", "case", "../../case", "同步", "状态", "x" * 500]
    stems = [file_stem(TrialKey(name, "a/b", 0)) for name in ids]
    assert len({stem.lower() for stem in stems}) == len(ids)
    assert all("/" not in stem and len(stem) < 120 and not stem.startswith(".") for stem in stems)


@pytest.fixture
def trials(project):
    project.write("datasets/demo/_defaults.yaml", {"runtime": {"serial": True}})
    project.cases(case("db1"), case("db2"))
    project.cases(case("free"), domain="other")
    local = {"CANDIDATE_BASE_URL": "http://127.0.0.1:1/v1", "CANDIDATE_MODEL_NAME": "m"}
    agent = Agent.resolve(Candidate(), local | {"DSH_HOME": str(project.root / "none")})
    return interleave(plan(project.root), {"agent": agent}, 1)


def test_serial_trials_wait_for_each_other_and_others_do_not(trials):
    schedule, taken = Schedule(trials, jobs=4), []
    first, second = schedule.take(None), schedule.take(None)
    assert (schedule.slots, first.key.case_id, second.key.case_id) == (2, "db1", "free")
    waiter = threading.Thread(target=lambda: taken.append(schedule.take(None)))
    waiter.start()
    waiter.join(0.1)
    assert taken == []
    record = TrialRecord(**first.key._asdict(), domain="d", case_fingerprint="", attempt=Attempt())
    schedule.finish(first, record)
    waiter.join()
    assert taken[0].key.case_id == "db2"


def test_there_are_never_more_slots_than_trials(trials):
    assert Schedule(trials[-1:], jobs=4).slots == 1


@pytest.mark.parametrize("known", [False, True])
def test_errors_that_a_resume_knows_of_do_not_stop_it(trials, known):
    four = interleave([trials[-1].case], {"agent": trials[0].agent}, 4)
    schedule = Schedule(four, 1, known_errors=[trial.key for trial in four if known])
    failed = Attempt(error=ModelError(code="INVALID_REQUEST"))
    for trial in (schedule.take(None) for _ in range(3)):
        schedule.finish(
            trial,
            TrialRecord(**trial.key._asdict(), domain="d", case_fingerprint="", attempt=failed),
        )
    assert (schedule.take(None) is not None) is known


@pytest.mark.parametrize(("losses", "code"), [(2, None), (3, "WORKER_LOST")])
def test_a_trial_whose_worker_dies_runs_elsewhere_but_not_for_ever(trials, tmp_path, losses, code):
    folder, schedule = RunFolder(tmp_path, Manifest()), Schedule(trials[:1], 4)
    runner = Runner(schedule, Lab({}), folder, Progress(schedule, folder.manifest), lambda *_: None)
    for slot in range(losses):
        assert runner.next(slot)
        runner.lost(slot, "its node died")
    if runner.next(9):
        runner.finished(9, Attempt())
    attempt = folder.record(trials[0].key).attempt
    assert (attempt.error and attempt.error.code, attempt.retried) == (code, "its node died")


def test_no_workspace_holds_the_evals_that_cases_come_from(tmp_path):
    made = support.Project(tmp_path / "one")
    shutil.copytree(support.CHECKOUT / "examples/skills/skills", made.root / "start/skills")
    made.cases({"evals": "file://../start/skills/refunds/evals/evals.json"})
    project = Project(made.root, made.root / "datasets")
    assert project.all_cases
    entries = Lab({}, protected=project.protected()).fixture(made.root / "start").entries
    assert [path for path in entries if "refunds/" in path] == ["skills/refunds/SKILL.md"]


def test_a_skill_that_holds_the_project_is_refused(tmp_path):
    (tmp_path / "SKILL.md").touch()
    project = Project(tmp_path, tmp_path / "datasets")
    agent = Agent.resolve(Candidate(skills=[tmp_path]), {"DSH_HOME": os.devnull})
    with pytest.raises(RefusalError, match="would be given cases, runs or keys"):
        Planner(project, Lab({}, protected=project.protected())).candidate("it", agent, [])


def test_a_secret_that_an_earlier_release_stored_unmasked_is_no_change():
    def info(password, host="db"):
        settings = {"env": {"URL": f"postgres://me:{password}@{host}/shop"}}
        return CandidateInfo(label="a", fingerprint="", settings=settings)

    assert changed_candidate(info("swordfish"), info("[masked]")) == {}
    assert list(changed_candidate(info("swordfish"), info("[masked]", "other"))) == ["env"]
