"""The jail on the real runtime: what it ends, what it cuts off, and the set-ups that it keeps."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from dsh_assertions import Command
from dsh_provider import Slot
from dsh_provider.cache import cache_folder
from dsh_provider.sandboxes.jail import WHOLE_MACHINE, start_in_jail
from dsh_provider.sandboxes.processes import owned_by
from dsh_provider.sandboxes.programs import find_program
from support.bench import patch_file
from support.jails import MCP_SERVER, needs_jail
from support.models import ScriptedAgent, bash, call
from support.slots import Bench, nap, open_bench, results, running, status

pytestmark = needs_jail

PLUGIN = """
export const inject = ['systemPrompt']
export async function apply(ctx) {
  const { text } = await import('./text.mjs')
  ctx.systemPrompt.section({ name: text, order: 1, text })
}
"""
SERVICE = f"{sys.executable} -m http.server --bind 127.0.0.1"


def write(file, text="exam"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def fetch(port):
    return f"bash -c 'echo > /dev/tcp/127.0.0.1/{port}' 2>/dev/null"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def root():
    """A project outside of /tmp, which DSH's own sandbox would hide."""
    with tempfile.TemporaryDirectory(prefix="jail-", dir=cache_folder()) as name:
        write(Path(name, "datasets/cases.yaml"))
        write(Path(name, ".env"))
        subprocess.run(["git", "init", "-q", name], check=True)
        yield Path(name)


@pytest.fixture(scope="module")
def bench(root):
    protected = [root / "datasets", root / "runs", root / ".env"]
    with open_bench(protected, [root / ".git", root / "datasets/cases.yaml"]) as opened:
        opened.agent = opened.variant(permissionMode="danger-full-access")
        yield opened


@pytest.mark.needs("pgrep")
def test_no_process_outlives_its_trial_even_with_no_parent_session_or_environment(bench):
    stray = nap("unmarked")
    seen = []
    detach = f"(setsid env -i {stray} >/dev/null 2>&1 &); until pgrep -x sleep; do :; done"
    attempt = bench.run(bash(detach), lambda _: seen.extend(running(stray)) or "Ok.")
    assert (len(seen), running(stray)) == (1, [])
    assert attempt.warnings == ["ended the processes it left running"]


def test_full_access_changes_no_user_or_device_and_writes_to_what_is_readable(bench, tmp_path):
    if os.geteuid() == 0:
        os.chown(write(tmp_path / "theirs", "readable"), 1234, 1234)
        (tmp_path / "theirs").chmod(0o600)
    look = f"id -u; id -g; ls /dev; cat {tmp_path}/*; ls -ln {tmp_path}"
    outside = subprocess.getoutput(look)
    work = bash(f"({look}) 2>&1"), bash(f"touch {tmp_path}/made"), "Ok."
    attempt = bench.run(*work, whole_trace=True, workspace={"readable": [tmp_path]})
    assert (results(attempt)[0].split(), (tmp_path / "made").exists()) == (outside.split(), True)


def test_a_runtime_outlives_the_thread_that_started_it(bench):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(bench.run, "Ok.", fresh=True).result()
        thread.submit(bench.run, "Ok.").result()
        runtimes = bench.runtimes()
    assert (status(bench.run("Ok.")), len(runtimes), bench.runtimes()) == ("pass", 1, runtimes)


def test_a_jails_own_mounts_leave_out_those_of_other_programs(tmp_path):
    ours, theirs = tmp_path / "our mount", tmp_path / "theirs"
    ours.mkdir()
    theirs.mkdir()
    machine = [str(find_program("bwrap")), *WHOLE_MACHINE, "--tmpfs", str(theirs), "--"]
    mounts, pipes = [*WHOLE_MACHINE, "--tmpfs", str(ours)], {"stdin": PIPE, "stdout": PIPE}
    jailed = start_in_jail(["sh", "-c", "echo; cat"], mounts, machine, **pipes)
    with jailed.process as process:
        process.stdout.readline()
        every, own = jailed.mounts(), jailed.mounts(only_own=True)
        theirs.rmdir()
        assert (jailed.mounts() == every, jailed.mounts(only_own=True)) == (False, own)
        ours.rmdir()
        assert jailed.mounts(only_own=True) != own


def test_what_appears_or_is_replaced_after_the_start_is_hidden_too(bench, root):
    bench.run("Ok.")
    write(root / "runs/first/results.json")
    write(root / "saved").replace(root / ".env")
    look = bash(f"cat {root}/.env {root}/runs/*/* 2>/dev/null; echo end")
    later = lambda _: write(root / "runs/second/results.json") and look  # noqa: E731
    assert results(bench.run(look, later, "Ok.")) == ["end", "end"]


def test_a_slot_sees_no_other_slot_nor_its_long_output(bench):
    with Slot(bench.slot.lab, 1) as slot:
        other = Bench(bench.model, slot, bench.agent)
        looked = []

        def look(request):
            lab = bench.slot.lab.folder
            search = f"ls {lab}; grep -rls 'theirs 9999[9]' {lab} /tmp/dsh-subprocess-*; :"
            looked.extend(results(bench.run(bash(search), "Ok.")))
            return "Ok."

        other.run(bash("seq -f 'theirs %g' 99999 | tee file"), look)
    assert looked == ["0\n0-host"]


def test_in_place_keeps_its_git_and_its_files_but_not_the_exam(bench, root):
    work = "git rev-parse --git-dir; cat datasets/* .env 2>/dev/null; echo new > made"
    attempt = bench.run(bash(work), "Ok.", agent=bench.variant(cwd=root, inPlace=True))
    assert (results(attempt), (root / "made").read_text()) == ([".git"], "new\n")
    assert [edit.path for edit in attempt.changes.edits] == ["made"]


def test_plugins_and_linked_fixtures_in_the_datasets_still_work(bench, root):
    datasets, home = root / "datasets", root / "home"
    for name, folder in (("linked", datasets / "_fixtures/linked"), ("patched", datasets)):
        write(folder / "index.mjs", PLUGIN)
        write(folder / "text.mjs", f"export const text = 'from the {name} plugin'")
    package = {"name": "linked", "version": "1.0.0", "type": "module", "main": "index.mjs"}
    write(datasets / "_fixtures/linked/package.json", json.dumps(package))
    (home / "profiles/node_modules").mkdir(parents=True)
    (home / "profiles/node_modules/linked").symlink_to(datasets / "_fixtures/linked")
    write(home / "cordis.patch.yml", json.dumps([{"insert": [{"id": "l", "name": "linked"}]}]))
    patch = patch_file(datasets, {"insert": [{"id": "p", "name": "./index.mjs"}]})
    data = write(datasets / "_fixtures/large/data.txt", "data")
    setup = {"setup": f"ln -s {data.parent} large; ln -s {datasets}/cases.yaml cases"}
    agent = bench.variant(dshHome=home)
    look = bash("cat large/data.txt cases 2>/dev/null; :")
    attempt = bench.run(look, "Ok.", agent=agent, patches=[patch], workspace=setup)
    assert attempt.error is None
    assert results(attempt) == ["data"]
    prompt = str(bench.model.requests[-1].messages[0])
    assert ("from the linked plugin" in prompt, "from the patched plugin" in prompt) == (True, True)


def test_an_mcp_server_in_the_datasets_reads_and_writes_there_and_stays_warm(bench, root):
    folder = root / "datasets/_fixtures/shop"
    write(folder / "stock.txt", "7 in stock")
    config = {"serverName": "db", "transport": "stdio", "command": sys.executable}
    config["args"] = [str(write(folder / "server.py", MCP_SERVER))]
    row = {"id": "db", "name": "@deepseek-ai/dsh-mcp-client", "config": config}
    task = {"patches": [patch_file(folder, {"insert": [row]})], "workspace": {"network": "none"}}
    look = bash(f"cat {folder}/stock.txt 2>/dev/null; echo end")
    for _ in range(2):
        assert results(bench.run(call("mcp__db__note"), look, "Ok.", **task)) == [
            "7 in stock",
            "end",
        ]
    first, second = map(int, (folder / "notes.log").read_text().split())
    bench.run("Ok.")
    assert (first == second, owned_by(None, first)) == (True, set())


def test_with_no_network_the_agent_reaches_its_model_and_nothing_else(bench):
    with ScriptedAgent() as other:
        reach = bash(f"{fetch(other.server_port)} && echo reached || echo unreachable")
        web = call("web_fetch", url=bench.model.origin)
        hook = {"setup": fetch(other.server_port), "network": "none"}
        checks = [Command(run=fetch(other.server_port))]
        offline = bench.run(reach, web, "Ok.", workspace=hook, checks=checks)
        assert results(bench.run(reach, "Ok.")) == ["reached"]
    assert (offline.answer, offline.verdicts[1].passed) == ("Ok.", False)
    assert results(offline) == ["unreachable", "Error: the network is unreachable"]


@pytest.mark.needs("openssl")
def test_with_no_network_tls_reaches_the_model_through_a_proxy(bench, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=model -addext"
    words = [*make.split(), "subjectAltName=DNS:model.test", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    tunnels = []

    class ProxyAndModel(ScriptedAgent):
        def get_request(self):
            connection, address = super().get_request()
            tunnels.append(connection.recv(4096).split()[:2])
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return context.wrap_socket(connection, server_side=True), address

    with ProxyAndModel() as model:
        variables = {"CANDIDATE_BASE_URL": "https://model.test/v1", "HTTPS_PROXY": model.origin}
        agent = bench.variant(variables | {"NODE_EXTRA_CA_CERTS": str(certificate)})
        attempt = Bench(model, bench.slot, agent).run("Ok.", workspace={"network": "none"})
    assert (attempt.answer, tunnels[0]) == ("Ok.", [b"CONNECT", b"model.test:443"])


@pytest.mark.parametrize(
    ("settings", "network"), [({}, "open"), ({}, "none"), ({"sandbox": "none"}, "open")]
)
def test_a_kept_service_answers_the_checks_and_ends_with_the_trial(bench, settings, network):
    port, agent = free_port(), bench.variant(**settings)
    start = bash(f"exec {SERVICE} {port}", run_in_background=True)
    work = start, bash(f"until {fetch(port)}; do sleep 0.05; done"), "Ok."
    checks = [Command(run=fetch(port))]
    workspace = {"network": network, "keepServices": True}
    attempt = bench.run(*work, agent=agent, workspace=workspace, checks=checks)
    assert (status(attempt), attempt.warnings, running(f"{SERVICE} {port}")) == ("pass", [], [])
    if network == "open" and not settings:
        assert status(bench.run(*work, agent=agent, checks=checks)) == "fail"


def test_a_kept_job_that_ends_does_not_wake_the_agent(bench):
    job = bash("until [ -e go ]; do sleep 0.05; done; touch gone", run_in_background=True)
    checks = [Command(run="touch go; until [ -e gone ]; do sleep 0.05; done; sleep 2")]
    before = len(bench.model.requests)
    attempt = bench.run(job, "Ok.", workspace={"keepServices": True}, checks=checks)
    assert (status(attempt), len(bench.model.requests) - before) == ("pass", 2)


@pytest.mark.slow
def test_five_thousand_folders_of_hidden_tests_are_all_hidden(root):
    folders = [write(root / f"tasks/{n}/tests/test.sh").parent for n in range(5000)]
    write(root / "tasks/README", "notes")
    with open_bench(exam=folders) as bench:
        agent = bench.variant(readable=[root])
        attempt = bench.run(bash(f"grep -rh . {root}/tasks"), "Ok.", agent=agent)
    shutil.rmtree(root / "tasks")
    assert (status(attempt), results(attempt)) == ("pass", ["notes"])
