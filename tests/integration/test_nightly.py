"""`--failed`, `--sample`, `--dry-run` and `--label`, through resume, shards and merge."""

import json
import os
import shutil
import subprocess

import pytest

from support.project import PROGRAM, case, contains

pytestmark = pytest.mark.slow


def manifest(outcome):
    return json.loads((outcome.folder / "run.json").read_text())


def suite(project, names):
    project.cases(*(case(name, contains("Done")) for name in names))


def test_a_sample_is_taken_before_sharding_and_is_kept_by_a_resume(project):
    suite(project, [f"c{number}" for number in range(12)])
    whole = project.run("e2e", "--jobs", "1")
    flags = ["--sample", "4", "--jobs", "1", "--label", "Night 2"]
    shards = [project.run("e2e", *flags, "--shard", f"{n}/2") for n in (1, 2)]
    runs = [word for shard in shards for word in ("--run", shard.folder)]
    merged = project.run("merge", *runs, "--baseline", whole.folder)
    assert (merged.code, len(merged.statuses), manifest(merged)["label"]) == (0, 4, "Night 2")
    assert merged.results["comparisons"][0]["removed"] == []
    sampled = set(merged.statuses)
    suite(project, [f"c{number}" for number in range(100)])
    more = ["--resume", merged.folder, "--repeat", "2", "--jobs", "1"]
    assert "Dry run: 4 trials of 4 cases on 1 slot" in project.run("e2e", *more, "--dry-run").stdout
    assert manifest(merged)["request"]["repeat"] == 1
    assert set(project.run("e2e", *more).statuses) == sampled
    assert "drop --sample" in project.run("e2e", *more, "--sample", "5").output
    regraded = project.run("regrade", "--run", merged.folder)
    assert (set(regraded.statuses), manifest(regraded)["label"]) == (sampled, "Night 2")


def test_what_failed_is_run_again_and_is_not_called_better_for_it(project):
    bad = [f"bad{number}" for number in range(7)]
    suite(project, [*bad, *(f"good{number}" for number in range(9))])
    project.agent.on("bad", "No.")
    first = project.run("e2e", "--jobs", "1")
    project.agent.on("bad", "Done.")
    again = project.run("e2e", "--jobs", "1", "--failed", first.folder, "--baseline", first.folder)
    (found,) = again.results["comparisons"]
    assert (list(again.statuses), again.code, found["removed"]) == (bad, 0, [])
    assert (found["verdict"], found["pValue"] < 0.05) == ("undecided", True)
    assert "bad luck" in again.stdout
    shutil.rmtree(first.folder)
    assert list(project.run("e2e", "--resume", again.folder).statuses) == bad
    nothing = project.run("e2e", "--failed", again.folder)
    assert (nothing.code, "nothing failed" in nothing.output) == (2, True)


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_shows_the_totals_and_the_running_trials(project):
    suite(project, ["slow"])
    ours, theirs = os.openpty()
    environment = project.environment | {"TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen([PROGRAM, "e2e"], cwd=project.root, env=environment, stdout=theirs):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal:
            while b"results.json" not in shown:
                shown += terminal.read(4096)
            with pytest.raises(OSError, match="Input/output"):
                terminal.readall()
    assert b"slow [candidate] (" in shown
    assert b"| 1 passed (1 provisional), 0 failed, 0 errors" in shown
