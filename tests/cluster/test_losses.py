"""Nodes that are cut off, come late or all die, and a driver that is killed."""

import subprocess

from filelock import FileLock

from support.cluster import RAY, wait_for
from support.cluster_suite import STATUSES, write_suite
from support.containers import BASE_IMAGE, podman, require_engine
from support.models import bash
from support.project import case, check, contains


def test_a_node_that_is_cut_off_changes_no_verdict_and_is_cleaned_once_it_is_back(cluster, project):
    cluster.add_worker(1), cluster.add_worker(1)
    write_suite(project)
    cut = []

    def cut_off_its_node(request):
        project.agent.on("function", "Done.")
        cut.append(cluster.worker_of(request))
        cut[0].cut_off()
        return "Never heard."

    project.agent.on("function", cut_off_its_node)
    outcome = project.run("e2e", "--cluster", cluster.address, "--jobs", "2")
    assert outcome.statuses == STATUSES
    assert [t["caseId"] for t in outcome.results["trials"] if t["retried"]] == ["function"]
    assert cut[0].leftovers()
    cut[0].reconnect()
    wait_for(lambda: not cut[0].leftovers())


def test_a_killed_driver_leaves_no_actor_runtime_or_container_and_resumes(cluster, project):
    require_engine()
    project.environment |= {
        n: v for n, v in cluster.add_worker(2).environment.items() if "CONTAINERS" in n
    }
    (worker,) = cluster.workers
    podman("save", "--output", archive := worker.disk / "image.tar", BASE_IMAGE)
    for own in ("/var/lib/containers", "/run"):
        worker.run("mount", "-t", "tmpfs", "none", own)
    worker.run("podman", "load", "--quiet", "--input", archive, env=worker.environment)

    def containers():
        return worker.run("podman", "ps", "--all", "--quiet", env=worker.environment).split()

    project.write("datasets/_fixtures/hidden/test.sh", "test -f /app/made")
    hidden = {"type": "command", "config": {"run": "sh test.sh", "from": "_fixtures/hidden"}}
    box = {"image": BASE_IMAGE, "workdir": "/app", "network": "none"}
    project.cases(
        case("done", contains("Done")),
        case("boxed", hidden, workspace=box),
        case("jailed", check("files", exists=["made"]), workspace={"network": "none"}),
    )
    waiting = []
    for prompt in ("boxed", "jailed"):
        project.agent.on(
            prompt, bash("touch made"), lambda r: waiting.append(r) or project.agent.hang(r)
        )
    flags = ("--cluster", cluster.address, "--jobs", "2")
    running = project.start("e2e", *flags, "--out", "run")
    wait_for(lambda: len(waiting) == 2 or running.poll())
    assert (len(containers()), len(worker.actors())) == (1, 2)
    running.kill()
    project.finish(running)
    wait_for(lambda: not worker.leftovers())
    assert containers() == []

    for prompt in ("boxed", "jailed"):
        project.agent.on(prompt, bash("touch made"), "Done.")
    resumed = project.run("e2e", *flags, "--resume", "run")
    assert resumed.statuses == {"done": "pass", "boxed": "pass", "jailed": "pass"}
    assert project.agent.prompts().count("done") == 1


def test_an_autoscaler_sees_the_demand_and_a_late_node_is_used(cluster, project):
    project.cases(case("a", contains("Done")))
    running = project.start(
        "e2e", "--cluster", cluster.address, env={"DSH_EVALS_CLUSTER_WAIT": "200"}
    )

    def demand():
        command = [*project.launcher, RAY, "status", f"--address={cluster.address}"]
        return subprocess.run(
            command, env=project.environment, capture_output=True, text=True
        ).stdout

    assert any("Waiting up to 200 s for the cluster to have room" in x for x in running.stdout)
    wait_for(lambda: "'CPU': 0.5" in (said := demand()) and str(2**30) in said)
    cluster.add_worker(1)
    assert project.finish(running).code == 0


def test_a_trial_that_keeps_losing_workers_is_an_error_and_no_node_left_ends_the_run(
    cluster, project
):
    worker = cluster.add_worker(1)
    project.agent.on("poison", lambda request: [a.kill() for a in worker.actors()] and "Done.")
    project.agent.on("last", lambda request: worker.kill() or "Done.")
    project.cases(*(case(name, contains("Done")) for name in ("poison", "fine", "last")))
    outcome = project.run("e2e", "--cluster", cluster.address, env={"DSH_EVALS_CLUSTER_WAIT": "15"})
    assert outcome.statuses == {"poison": "error", "fine": "pass"}
    assert outcome.trial("poison")["causes"] == ["WORKER_LOST"]
    assert outcome.code == 3
    assert "Stopped early: the cluster had no room for a slot" in outcome.output


def test_a_worker_that_never_gets_ready_does_not_keep_the_run_from_its_reports(cluster, project):
    _, stuck = cluster.add_worker(1), cluster.add_worker(1)
    project.cases(*(case(name, contains("Done")) for name in "ab"))
    project.agent.on("b", lambda _: wait_for(stuck.actors) and "Done.")
    with FileLock(stuck.cache / "mirrors.lock"):
        outcome = project.run("e2e", "--cluster", cluster.address, "--jobs", "2")
    assert (outcome.code, outcome.statuses) == (0, {"a": "pass", "b": "pass"})
    wait_for(lambda: not stuck.leftovers())
