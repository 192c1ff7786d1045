"""`invoke e2e` on a real language model, small enough for a CPU. It cannot call tools."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.project import CHECKOUT, Project

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = shutil.which("transformers", path=Path(sys.executable).parent)
    command = [
        program,
        "serve",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--device",
        "cpu",
    ]
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, log.read_text()
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.fixture
def invoke(base_url, tmp_path):
    project = Project(tmp_path / "project")
    # The same model is the judge, since there is no other. It may well give no verdict.
    judger = (CHECKOUT / "config/judger.yaml").read_text()
    project.write("config/judger.yaml", f"{judger}      max_tokens: 100\n")
    project.write("tasks.py", (CHECKOUT / "tasks.py").read_text())
    shutil.copytree(CHECKOUT / "datasets", project.root / "datasets")
    model = {"BASE_URL": base_url, "MODEL_NAME": MODEL, "API_KEY": ""}
    variables = {
        f"{r}_{name}": value for r in ("CANDIDATE", "JUDGE") for name, value in model.items()
    }

    def run(*arguments):
        out = tmp_path / "run"
        command = [sys.executable, "-m", "invoke", *arguments, "--jobs", "1", "--out", out]
        ran = subprocess.run(command, cwd=project.root, env=project.environment | variables)
        results = json.loads((out / "results.json").read_bytes())
        for trial in results["trials"]:
            print(trial["caseId"], trial["status"], trial["usage"], repr(trial["output"]))
        return ran.returncode, results

    return run


@pytest.fixture
def e2e(invoke, tmp_path):
    (tmp_path / "small.yaml").write_text("maxTokens: 200")

    def run(domain):
        code, results = invoke("e2e", "--domain", domain, "--candidate", tmp_path / "small.yaml")
        return code, {trial["caseId"]: trial for trial in results["trials"]}

    return run


def test_it_passes_a_question_it_can_answer(e2e):
    code, trials = e2e("smoke")
    assert (code, trials["smoke-capital"]["status"]) == (0, "pass")


def test_it_fails_helloworld_for_lack_of_tool_calls(e2e):
    code, trials = e2e("helloworld")
    assert code != 0
    assert trials.pop("helloworld-readme")["status"] != "pass"
    assert [trial["status"] for trial in trials.values()] == ["fail", "fail"]
    assert [trial["metrics"]["dsh.tool.tree.required.read"] for trial in trials.values()] == [0, 0]


def test_the_readmes_comparison(invoke):
    folder = CHECKOUT / "examples/compare"
    both = ["--candidate", f"{folder}/plain.yaml", "--candidate", f"{folder}/instructed.yaml"]
    _, results = invoke("e2e:compare", "--datasets", f"{folder}/datasets", *both)
    assert results["comparisons"][0]["cases"] == 16
