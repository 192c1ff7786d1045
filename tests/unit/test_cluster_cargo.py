"""What goes to a cluster's workers, and what is refused before any cluster is asked."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from dsh_evals.cluster.inventory import Relocation, files_of, path_in_copy
from dsh_evals.cluster.mirror import mirrors_folder, open_mirror, pack
from dsh_evals.cluster.requirements import Requirements, require_portable
from dsh_evals.cluster.work import SlotResources, Variables, Work
from dsh_evals.config.exam import open_lab
from dsh_evals.config.project import Project
from dsh_evals.config.secrets import Secrets
from dsh_evals.errors import RefusalError
from dsh_evals.running.plan import Planner
from dsh_evals.running.schedule import PlannedTrial
from dsh_provider import Agent, Candidate, Lab
from support import project as support
from support.project import CANDIDATE_KEY, JUDGE_KEY, case, check, contains

MODELS = {
    "CANDIDATE_BASE_URL": "http://model.test/v1",
    "CANDIDATE_API_KEY": CANDIDATE_KEY,
    "CANDIDATE_MODEL_NAME": "model",
    "JUDGE_BASE_URL": "http://judge.test/v1",
    "JUDGE_API_KEY": JUDGE_KEY,
    "JUDGE_MODEL_NAME": "judge",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_EVALS_CACHE", str(tmp_path / "cache"))
    made = support.Project(tmp_path / "project")
    made.write(".env", "".join(f"{name}={value}\n" for name, value in MODELS.items()))
    made.write("datasets/_fixtures/used/a.txt", "a")
    made.write("datasets/_fixtures/unused/b.txt", "b")
    return made


def work_of(made, *cases, candidate=None, **variables):
    made.cases(*(cases or [case("a", contains("a"))]))
    project = Project(made.root, made.root / "datasets")
    variables = MODELS | {"HOME": str(made.root), "DSH_HOME": "/nowhere"} | variables
    agent = Agent.resolve(Candidate.model_validate(candidate or {}), variables)
    no_runs = SimpleNamespace(
        out=None, resume=None, baseline=None, failed=None, replay=None, run=[]
    )
    lab = open_lab(project, no_runs, Secrets(variables, agent.keys, agent.keys))
    return Work(project, lab, [agent], Planner(project, lab).cases(project.cases()))


def sent(project, work):
    files = (f"/{file.path}" for file in files_of(work) if file.kind != "folder")
    return {os.path.relpath(file, project.root) for file in files}


def test_a_case_without_scripts_brings_only_its_fixture(project):
    work = work_of(project, case("a", contains("a"), workspace={"from": "_fixtures/used"}))
    assert sent(project, work) == {"datasets/_fixtures/used/a.txt"}


def test_a_script_brings_its_folder_and_the_datasets_but_no_dotenv_or_run(project):
    project.write("grade.sh", "true")
    project.write("runs/old/results.json", "{}")
    work = work_of(project, case("a", check("command", run='sh "$DSH_EVALS_DATASETS/../grade.sh"')))
    assert {"grade.sh", "datasets/_fixtures/unused/b.txt"} <= sent(project, work)
    assert not {".env", "runs/old/results.json"} & sent(project, work)


@pytest.mark.parametrize(
    "run",
    [
        'PYTHONPATH="$DSH_EVALS_DATASETS/../my lib:$PYTHONPATH" make',
        'sh "$DSH_EVALS_CASE_DIR"/../my\\ lib/a.sh now',
        "cat ${DSH_EVALS_DATASETS}/../'my lib'/*.sh",
        'sh "$DSH_EVALS_DATASETS/../my lib/$NAME.sh"',
        'cd "$DSH_EVALS_DATASETS" && sh "../my lib/a.sh"',
        "sh $DSH_EVALS_DATASETS/../linked/a.sh",
    ],
)
def test_a_script_outside_the_datasets_travels_however_its_path_is_written(project, run):
    project.write("my lib/a.sh", "true")
    project.write("other/b.sh", "true")
    (project.root / "linked").symlink_to("my lib")
    files = sent(project, work_of(project, case("a", check("command", run=run))))
    assert "my lib/a.sh" in files
    assert ("linked" in files, "other/b.sh" in files) == ("linked" in run, False)


def test_a_script_may_read_a_table_but_no_session_of_the_home_beside_it(project):
    project.write("datasets/_fixtures/rows.csv", "q\none\n")
    project.write("grade.sh", "true")
    project.write("home/sessions/a.jsonl", "{}")
    grades = check("command", run='sh "$DSH_EVALS_DATASETS/../grade.sh"')
    rows = case("a", grades) | {"rows": "file://_fixtures/rows.csv"}
    files = sent(project, work_of(project, rows, DSH_HOME=str(project.root / "home")))
    assert "datasets/_fixtures/rows.csv" in files
    assert "home/sessions/a.jsonl" not in files


@pytest.mark.parametrize("script", ["grade.sh", "tools/grade.sh", "../grade.sh"])
def test_what_is_private_stays_here_even_if_a_script_lies_beside_it_or_links_to_it(project, script):
    private = [".env.local", "runs/old/results.json", ".git/config", "history/promptfoo.db"]
    private += ["dsh/.credentials.yaml", "../.ssh/id_rsa", "../.netrc", "kept/run/results.json"]
    for path in (*private, ".env.example", "kept/run/run.json", "tools/.pylintrc", script):
        project.write(path, "x")
    for number, path in enumerate([*private[:5], "runs/old", ".git", "kept"]):
        (project.root / f"tools/link{number}").symlink_to(project.root / path)
    variables = {
        "HOME": str(project.root.parent),
        "DSH_HOME": str(project.root / "dsh"),
        "PROMPTFOO_CONFIG_DIR": str(project.root / "history"),
    }
    project.write("dsh/.credentials.yaml", "version: 1")
    grades = check("command", run=f'sh "$DSH_EVALS_DATASETS/../{script}"')
    files = sent(project, work_of(project, case("a", grades), **variables))
    assert files & {".env", *private} == set()
    assert {script, "tools/.pylintrc"} <= files
    assert (".env.example" in files) == (script != "tools/grade.sh")


def test_a_fixture_that_holds_the_project_travels_without_what_is_private(project):
    private = {".env.local", "history/promptfoo.db", "dsh/sessions/a.jsonl"}
    for path in (*private, "app.py"):
        project.write(path, "x")
    variables = {
        "DSH_HOME": str(project.root / "dsh"),
        "PROMPTFOO_CONFIG_DIR": str(project.root / "history"),
    }
    work = work_of(project, case("a", contains("a"), workspace={"from": ".."}), **variables)
    assert sent(project, work) & {"app.py", ".env", *private} == {"app.py"}

    chunks = dict(pack(files_of(work), work.lab.keys))
    with open_mirror("run", chunks, chunks.get) as root:
        trial = PlannedTrial(work.cases[0], "candidate", work.agents[0], 0)
        ((copy, digest),) = Relocation(work).spec(trial.spec, root).digests.items()
        assert Lab({}).fixture(copy).digest == digest


def test_a_mirror_is_filled_once_keeps_digests_and_goes_with_its_last_slot(project):
    fixture = project.root / "datasets/_fixtures/used"
    project.write(fixture / "run.sh", "true").chmod(0o755)
    (fixture / "link").symlink_to("a.txt")
    (fixture / "empty").mkdir()
    work = work_of(project, case("a", contains("a"), workspace={"from": "_fixtures/used"}))
    chunks, fetched = dict(pack(files_of(work), work.lab.keys)), []

    def fetch(digest):
        fetched.append(digest)
        return chunks[digest]

    with open_mirror("run", chunks, fetch) as root:
        with open_mirror("run", chunks, fetch) as again:
            assert (again, fetched) == (root, list(chunks))
        trial = PlannedTrial(work.cases[0], "candidate", work.agents[0], 0)
        moved = Relocation(work).spec(trial.spec, root)
        assert moved.task.workspace.source == path_in_copy(root, fixture)
        assert moved.digests == {
            path_in_copy(root, fixture): Lab({}).fixture(path_in_copy(root, fixture)).digest
        }
        assert (path_in_copy(root, fixture) / "empty").is_dir()
        assert "permission_mode" not in moved.agent.candidate.model_fields_set
    assert list(mirrors_folder().iterdir()) == []


def test_a_file_or_a_case_that_holds_a_key_is_refused(project):
    project.write("datasets/_fixtures/used/settings", f"key: {JUDGE_KEY}")
    work = work_of(project, case("a", contains("a"), workspace={"from": "_fixtures/used"}))
    with pytest.raises(RefusalError, match="settings holds one of your model keys"):
        list(pack(files_of(work), work.lab.keys))
    with pytest.raises(RefusalError, match="case a holds one of your model keys"):
        require_portable(work_of(project, case("a", contains("a"), prompt=CANDIDATE_KEY)))


def test_what_only_this_machine_has_is_refused(project):
    in_place = {"cwd": str(project.root / "config"), "inPlace": True}
    with pytest.raises(RefusalError, match="`inPlace` works in"):
        require_portable(work_of(project, candidate=in_place))
    for run in ("sh {}/test.sh", 'sh "{}/test.sh"', "X={} make"):
        in_full = case("a", check("command", run=run.format(project.root)))
        with pytest.raises(RefusalError, match=r"a command of case a names .*does not have"):
            require_portable(work_of(project, in_full))
    require_portable(work_of(project, case("a", check("command", run=f"ls .{project.root}"))))
    (project.root / "datasets/_fixtures/used/link").symlink_to(project.root / "config")
    with pytest.raises(RefusalError, match=r"link leads to .*does not have"):
        files_of(work_of(project, case("a", contains("a"), workspace={"from": "_fixtures/used"})))


def test_only_the_variables_that_the_run_needs_leave_the_driver(project):
    shell = {"AWS_SECRET": "s", "NAMED": "n", "PATH": "/here", "OPENAI_API_KEY": JUDGE_KEY}
    work = work_of(project, case("a", check("command", run="echo $NAMED $PATH")), **shell)
    variables = Variables.of(work)
    assert variables.keys == {CANDIDATE_KEY}
    own = {"PATH": "/there", "RAY_AUTH_TOKEN": "t", "DSH_SYSTEM_PROMPT": "theirs"}
    given = variables.over(own | {"OPENAI_API_KEY": JUDGE_KEY})
    models = {name: value for name, value in MODELS.items() if name != "JUDGE_API_KEY"}
    assert given == models | {"NAMED": "n", "PATH": "/there"}


def test_dotenv_travels_but_for_a_machines_settings(project, capsys):
    own = {"CONTAINER_NAME": "db", "LD_FLAG": "on", "PYTHONPATH": "lib", "DOCKER_HOST": "here"}
    project.write(".env", "".join(f"{name}={value}\n" for name, value in own.items()))
    assert Variables.of(work_of(project, **own)).sent.keys() & own == {"CONTAINER_NAME", "LD_FLAG"}
    assert "each worker keeps its own PYTHONPATH" in capsys.readouterr().err


def test_the_variables_that_a_homes_patch_names_travel(project):
    patch = "- id: x\n  config: {tokenEnv: ONE, b: !!js process.env.TWO }  # not $THREE\n"
    project.write("home/cordis.patch.yml", patch)
    shell = dict.fromkeys(("ONE", "TWO", "THREE"), "set")
    work = work_of(project, DSH_HOME=str(project.root / "home"), **shell)
    assert Variables.of(work).sent.keys() & shell == {"ONE", "TWO"}


def test_the_judges_key_travels_if_its_model_plays_the_user(project):
    talks = case("a", contains("a"), user={"instructions": "Ask."})
    assert Variables.of(work_of(project, talks)).keys == {CANDIDATE_KEY, JUDGE_KEY}


def test_a_homes_key_for_deepseek_travels_by_reference_and_any_other_stays(project, capsys):
    key = "sk-5b1e9f3a7c2d8e604f17"
    project.write("home/.credentials.yaml", {"refs": {"DEEPSEEK_API_KEY": key, "MORE": key[::-1]}})
    project.write("home/.env", "SETTING=on")
    project.write("home/AGENTS.md", "Be brief.")
    work = work_of(project, DSH_HOME=str(project.root / "home"))
    require_portable(work)
    assert "stay here, but for DeepSeek's key" in capsys.readouterr().err
    assert sent(project, work) == {"home/AGENTS.md"}
    trial = PlannedTrial(work.cases[0], "candidate", work.agents[0], 0)
    spec, variables = Relocation(work).spec(trial.spec, project.root), Variables.of(work)
    assert key not in spec.model_dump_json()
    there = Agent.from_spec(spec.agent, variables.sent, variables.keys).variables
    assert (there["DEEPSEEK_API_KEY"], there["SETTING"]) == (key, "on")
    assert key[::-1] not in variables.keys


def test_a_worker_needs_the_programs_and_modules_that_the_driver_has(project):
    run = 'cd x && A=1 grep y z | sort; "$DSH_EVALS_PYTHON" -B -m pytest; ./made.sh; never-heard-of'
    needs = Requirements.of(work_of(project, case("a", check("command", run=run))), {})
    assert (set(needs.programs) - {"cd"}, set(needs.modules)) == ({"grep", "sort"}, {"pytest"})
    assert needs.loopback is None
    local = work_of(project, CANDIDATE_BASE_URL="http://localhost:1/v1")
    assert Requirements.of(local, {}).loopback == "http://localhost:1/v1"


def test_a_worker_needs_the_paths_that_are_written_in_full(project):
    data, named = project.write("../data/a.txt", "a").resolve(), project.write("b.txt", "b")
    run = f'cat "{data}" "$HOME"/etc /no/such >/dev/null; curl http://usr/bin'
    work = work_of(project, case("a", check("command", run=run)))
    needs = Requirements.of(work, {"DATA": str(named), "PROMPTFOO_CONFIG_DIR": "/etc"})
    assert needs.paths == {str(data): "case a", str(named): "the variable DATA"}
    assert needs.unmet() is None
    data.unlink()
    assert needs.unmet().startswith(f"lacks {data}, which case a names")


def test_an_mcp_server_needs_its_program_or_the_loopback_on_which_it_listens(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        configs = {
            "a": {"transport": "stdio", "command": "sort"},
            "b": {"transport": "streamable-http", "url": url},
        }
        rows = [
            {"id": name, "name": "@deepseek-ai/dsh-mcp-client", "config": {"serverName": name} | c}
            for name, c in configs.items()
        ]
        patch = project.write("config/patch.yml", [{"insert": rows}])
        work = work_of(project, candidate={"patches": [str(patch)]})
        needs = Requirements.of(work, {})
    assert (needs.programs, needs.loopback) == ({"sort": str(patch)}, url)
    assert Requirements.of(work, {}).loopback is None


@pytest.mark.parametrize("written", ["many", "0", "-1", "nan", "inf"])
def test_a_slots_size_must_be_a_positive_number(project, written):
    assert SlotResources.of(work_of(project, DSH_EVALS_SLOT_CPUS="1.5")).request["num_cpus"] == 2
    with pytest.raises(RefusalError, match=f"DSH_EVALS_SLOT_CPUS is `{written}`"):
        SlotResources.of(work_of(project, DSH_EVALS_SLOT_CPUS=written))


def test_a_run_without_a_cluster_does_not_import_ray():
    code = "import sys, dsh_evals.running.pipeline, dsh_evals.cluster.opening; print(*sys.modules)"
    assert "ray" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
