"""What holds on one machine holds across a cluster."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time

import pytest

from dsh_provider.scripted import text_of
from support.cluster import open_cluster, wait_for
from support.cluster_suite import STATUSES, write_suite
from support.models import bash, call
from support.project import CHECKOUT, JUDGE_KEY, case, check, contains


@pytest.fixture(scope="module")
def cluster():
    with open_cluster(2, 2) as opened:
        yield opened


def on(cluster):
    return "--cluster", cluster.address, "--jobs", "4"


def test_the_cost_cap_is_one_for_all_workers(cluster, project):
    project.candidate(price={"input": 1, "output": 1})
    project.cases(case("a", contains("Done")))
    each = project.run("e2e", *on(cluster)).trial("a")["cost"]
    capped = project.run("e2e", *on(cluster), "--repeat", "40", "--max-cost", each * 5.5)
    assert capped.code == 3
    assert "reached --max-cost" in capped.output
    assert 6 <= len(capped.results["trials"]) <= 6 + 3


def test_serial_trials_never_overlap_even_when_one_loses_its_worker(cluster, project):
    lock, running, seen = threading.Lock(), set(), []

    def slowly(request):
        with lock:
            running.add(id(request))
            seen.append(len(running))
        time.sleep(1)
        running.remove(id(request))
        if len(seen) == 2:
            for actor in cluster.worker_of(request).actors():
                actor.kill()
        return "Done."

    project.agent.on("one", slowly)
    project.cases(
        *(case(f"one-{n}", contains("Done"), options={"runSerially": True}) for n in range(5)),
        *(case(f"free-{n}", contains("Done")) for n in range(5)),
    )
    outcome = project.run("e2e", *on(cluster))
    assert outcome.code == 0
    assert any(trial["retried"] for trial in outcome.results["trials"])
    assert set(seen) == {1}


def test_settle_names_the_broken_case(cluster, project):
    project.write("old.yaml", {"label": "old"})
    project.write("new.yaml", {"label": "new", "instructions": "Be BROKEN."})
    project.agent.on("b", lambda request: "No." if "BROKEN" in str(request.messages) else "Done.")
    project.cases(case("a", contains("Done")), case("b", contains("Done")))
    both = ("--candidate", "old.yaml", "--candidate", "new.yaml")
    outcome = project.run("e2e:compare", *on(cluster), *both, "--settle")
    assert [each["broken"] for each in outcome.results["comparisons"]] == [["b"]]
    assert len(outcome.results["trials"]) == 4


def test_ctrl_c_tears_down_on_the_workers_and_the_run_resumes(cluster, project):
    project.agent.on("slow", project.agent.hang)
    teardown = {"teardown": 'touch "$HOME/torn-down"'}
    project.cases(
        case("quick", contains("Done")), case("slow", contains("Done"), workspace=teardown)
    )
    running = project.start("e2e", *on(cluster), "--out", "run")
    wait_for(
        lambda: "slow" in project.agent.prompts() and any(project.root.glob("run/trials/*.json"))
    )
    running.send_signal(signal.SIGINT)
    stopped = project.finish(running, project.root / "run")
    assert (stopped.code, stopped.statuses) == (130, {"quick": "pass"})
    assert f"--cluster {cluster.address}" in stopped.output
    assert sum((worker.disk / "home/torn-down").exists() for worker in cluster.workers) == 1
    wait_for(lambda: not any(worker.leftovers() for worker in cluster.workers))

    project.agent.on("slow", "Done.")
    assert project.run("e2e", *on(cluster), "--resume", "run").code == 0
    assert project.agent.prompts().count("quick") == 1


def test_a_fixture_travels_once_to_each_node(cluster, project):
    size = 40 * 2**20
    project.write("datasets/_fixtures/big/noise.bin", os.urandom(size))
    project.agent.on("big", lambda request: time.sleep(3) or "Done.")
    project.cases(
        case("big", check("files", exists=["noise.bin"]), workspace={"from": "_fixtures/big"})
    )

    def received():
        links = [json.loads(worker.ip("-s -j link show eth0")) for worker in cluster.workers]
        return [link["stats64"]["rx"]["bytes"] for (link,) in links]

    before = received()
    assert project.run("e2e", *on(cluster), "--repeat", "16").code == 0
    for earlier, now in zip(before, received(), strict=True):
        assert size < now - earlier < 1.5 * size


def test_a_cwd_that_is_the_project_travels_without_its_private_files(cluster, project):
    project.write(".env.local", "NOTE=for-the-driver-alone")
    project.write("app.txt", "the app")
    project.candidate(cwd=str(project.root))
    on_disk = []

    def answer(request):
        on_disk.extend(cluster.worker_of(request).files_with("for-the-driver-alone"))
        return text_of(request.messages[-1])

    project.agent.on("look", bash("cat app.txt"), answer)
    project.cases(case("look", contains("the app")))
    assert project.run("e2e", *on(cluster)).statuses == {"look": "pass"}
    assert on_disk == []


def test_a_dsh_home_travels_without_its_credentials_and_an_mcp_server_runs(cluster, project):
    key, home = "sk-9d2c7e41b0a85f36c1d4", project.root.parent / "home"
    project.write("../home/AGENTS.md", "Rule from the HOME.")
    project.write("../home/.credentials.yaml", {"version": 1, "refs": {"DEEPSEEK_API_KEY": key}})
    project.write(
        "../skill/SKILL.md", "---\nname: linked\ndescription: A LINKED skill.\n---\nBody."
    )
    (home / "skills").mkdir()
    (home / "skills/linked").symlink_to(project.root.parent / "skill")
    project.environment["DSH_HOME"] = str(home)
    shutil.copytree(
        CHECKOUT / "datasets/_fixtures/support", project.root / "datasets/_fixtures/support"
    )
    project.write(
        "datasets/shop/_defaults.yaml",
        {"runtime": {"patches": ["../_fixtures/support/patch.yaml"]}},
    )
    seed = '"$DSH_EVALS_PYTHON" "$DSH_EVALS_DATASETS/_fixtures/support/db.py" seed'
    allowed = check("executionHealth", allowToolErrors=["mcp__shop__*"])
    project.cases(
        case("order", allowed, contains("There is no order"), workspace={"setup": seed}),
        domain="shop/cases",
    )
    on_disk = []

    def answer(request):
        on_disk.extend(cluster.worker_of(request).files_with(key))
        return text_of(request.messages[-1])

    project.agent.on("order", call("mcp__shop__get_order", order_id="none"), answer)
    assert project.run("e2e", *on(cluster)).statuses == {"order": "pass"}
    sent = str(project.agent.requests[0].messages)
    assert "Rule from the HOME" in sent
    assert "A LINKED skill" in sent
    assert on_disk == []


def test_a_jailed_agent_finds_neither_rays_token_nor_its_sockets(cluster, project):
    token = cluster.variables["RAY_AUTH_TOKEN"]
    look = f"find {cluster.ray_folder}/ -type s 2>/dev/null | wc -l; env | grep -c {token[:8]}"
    project.candidate(permissionMode="danger-full-access")
    project.agent.on(
        "look", bash(f"{look}; true"), lambda r: " ".join(text_of(r.messages[-1]).split())
    )
    project.cases(
        case("look", {"type": "equals", "value": "0 0"}, check("command", run=f"{look} | grep 0"))
    )
    assert project.run("e2e", *on(cluster)).statuses == {"look": "pass"}
    assert any(path.is_socket() for path in cluster.workers[0].disk.glob("ray/*/sockets/*"))


def test_a_key_that_stayed_on_the_driver_is_masked_if_an_agent_finds_it(cluster, project):
    project.cases(case("a", contains("Found")))
    project.agent.on("a", bash(f"echo {JUDGE_KEY}"), f"Found {JUDGE_KEY}")
    outcome = project.run("e2e", *on(cluster))
    assert outcome.statuses == {"a": "pass"}
    stored = [file.read_bytes() for file in outcome.folder.rglob("*") if file.is_file()]
    assert not any(JUDGE_KEY.encode() in content for content in stored)


def test_a_row_reaches_its_command(cluster, project):
    project.write("datasets/_fixtures/rows.csv", "id,answer\n1,007\n")
    shown = check("command", run='echo "$DSH_EVALS_ROW"', outputContains=["{{ row.answer }}"])
    project.cases(case("row-{{ row.id }}", shown, rows="file://_fixtures/rows.csv"))
    assert project.run("e2e", *on(cluster)).statuses == {"row-1": "pass"}


def test_through_rays_client(cluster, project):
    write_suite(project)
    outcome = project.run("e2e", "--cluster", f"ray://{cluster.head.address}:10001")
    assert outcome.statuses == STATUSES


def test_local_starts_a_cluster_on_loopback_that_a_terminals_ctrl_c_spares(cluster, project):
    write_suite(project)
    project.environment = {n: v for n, v in project.environment.items() if "RAY_" not in n}
    project.environment["RAY_AUTH_TOKEN_PATH"] = str(project.write("../token", "a" * 64))

    def listening():
        lines = subprocess.check_output([*project.launcher, "ss", "-Hltn"], text=True).splitlines()
        return {line.split()[3] for line in lines}

    before = listening()
    project.agent.on("judged", project.agent.hang)
    flags = ("--cluster", "local", "--jobs", "2")
    running = project.start("e2e", *flags, "--out", "run", start_new_session=True)
    wait_for(lambda: len(list(project.root.glob("run/trials/*.json"))) == len(STATUSES) - 1)
    opened = listening() - before
    os.killpg(running.pid, signal.SIGINT)
    assert project.finish(running).code == 130
    assert opened
    assert [port for port in opened if "127.0.0.1" not in port and "[::1]" not in port] == []
    wait_for(lambda: listening() <= before)

    project.agent.on("judged", "Done.")
    assert project.run("e2e", *flags, "--resume", "run").statuses == STATUSES
