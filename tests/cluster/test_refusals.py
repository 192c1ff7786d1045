"""A cluster that cannot take the run says so before any model call."""

import pytest

from support.project import case, check, contains


def refusal(project, address, **env):
    outcome = project.run("e2e", "--cluster", address, env=env)
    assert (outcome.code, outcome.folder.exists(), project.agent.requests) == (2, False, [])
    return outcome.output


@pytest.fixture(autouse=True)
def _a_case(project):
    project.cases(case("a", contains("Done")))


def test_no_cluster_the_wrong_token_and_no_room(cluster, project):
    assert "no Ray cluster answers at" in refusal(project, f"{cluster.head.address}:9")
    assert "cannot join" in refusal(project, f"{cluster.head.address}:{project.agent.server_port}")
    assert "token" in refusal(project, cluster.address, RAY_AUTH_TOKEN="another")
    cluster.add_worker(1)
    too_large = {"DSH_EVALS_SLOT_CPUS": "3", "DSH_EVALS_CLUSTER_WAIT": "7"}
    said = refusal(project, "auto", RAY_ADDRESS=cluster.address, **too_large)
    assert "no room for a slot (3 CPU and 1,024 MiB) in 7 s" in said


def test_a_worker_that_differs_or_lacks_something(cluster, project):
    def with_worker(files=(), **variables):
        folder = cluster.folder / f"extra-{len(cluster.workers)}"
        for name, text in dict(files).items():
            (folder / name).parent.mkdir(parents=True)
            (folder / name).write_text(text)
        worker = cluster.add_worker(1, PYTHONPATH=str(folder), **variables)
        said = refusal(project, cluster.address)
        assert f"the worker {worker.address} " in said
        worker.kill()
        return said

    older = {"dsh_provider-0.1.9.dist-info/METADATA": "Name: dsh-provider\nVersion: 0.1.9\n"}
    assert "has dsh-provider 0.1.9, and this machine has" in with_worker(older)
    assert "cannot load this version" in with_worker({"dsh_evals/__init__.py": ""})
    assert "cannot make the jail" in with_worker(PATH="/usr/sbin")

    project.write("../bin/only-here", "#!/bin/sh").chmod(0o755)
    project.environment["PATH"] += f":{project.root.parent}/bin"
    project.cases(case("a", check("command", run="cd . && only-here --test")))
    assert "lacks the program only-here, which case a runs" in with_worker()
