"""Trials in real containers, on the real runtime, with a scripted model."""

import base64
import socket
import uuid
from contextlib import ExitStack

import pytest

from dsh_assertions import Command, Files
from dsh_provider import Agent, Candidate, Task
from dsh_provider.errors import TrialError
from dsh_provider.sandboxes.container.sandbox import Container
from dsh_provider.spec.candidate import EvalData
from support.containers import BASE_IMAGE, ENGINES, containers_of, engine, require_engine
from support.models import ModelReply, bash, call
from support.project import CANDIDATE_KEY
from support.slots import broken_guards, open_bench, results, status

APP = {"image": BASE_IMAGE, "workdir": "/app"}
# It logs each request, as servers do, which kills one whose output nobody reads.
SERVER = (
    "use IO::Socket::INET; $s = IO::Socket::INET->new(LocalPort => 8080, Listen => 5);"
    'while ($c = $s->accept) { print STDERR "asked\\n"; print $c "served\\n"; close $c }'
)
ASK = "bash -c 'for i in $(seq 100); do cat </dev/tcp/127.0.0.1/8080 && break; sleep 0.1; done'"


@pytest.fixture(scope="module", params=ENGINES)
def bench(request):
    require_engine(request.param)
    with open_bench(protected=["/app/src"]) as opened:
        yield opened
        assert containers_of(opened.slot.lab.folder) == []


def regraded(bench, attempt, workspace, *checks):
    task = Task(prompt="Go.", workspace=workspace)
    verdicts = bench.slot.recheck(attempt, task, checks, EvalData())
    return [rule for verdict in verdicts for rule in verdict.rules]


@pytest.fixture(scope="module")
def host_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("host") / "canary"
    file.write_text("on the host")
    return file


@pytest.fixture(scope="module")
def administrator(bench, host_file):
    """As root, with no network: it changes /etc, starts a service, and looks around."""
    workspace = APP | {"network": "none", "files": {"server.pl": SERVER}, "cpus": 1}
    everywhere = (
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline $(find /.dsh-evals -size -99k -type f)"
    )
    work = [
        bash(f"echo mine > /etc/motto; cat {host_file}; echo $FROM_DOTENV$ALIAS"),
        bash(f"{everywhere} > /tmp/seen; ls /sys/class/net; touch /.dsh-evals/dsh/x"),
        bash("cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null; true"),
        bash("perl server.pl", run_in_background=True),
    ]
    halves = f"{CANDIDATE_KEY[:8]}''{CANDIDATE_KEY[8:]}"
    checks = [
        Command(run=f"grep -q mine /etc/motto && {ASK} | grep served && {ASK} | grep served"),
        Command(run=f"grep -aq DSH_EVALS_MODEL_KEY= /tmp/seen && ! grep -a {halves} /tmp/seen"),
        Command(run='test -z "$FROM_DOTENV$DSH_EVALS_CASE_DIR$DSH_EVALS_PYTHON"'),
    ]
    return workspace, bench.run(*work, "Ok.", checks=checks, workspace=workspace)


class TestAnAgentThatIsRoot:
    def test_its_system_and_its_service_answer_the_check(self, administrator):
        assert administrator[1].verdicts[1].passed

    def test_it_sees_no_file_or_variable_of_the_host(self, administrator):
        attempt = administrator[1]
        assert results(attempt)[0].endswith("No such file or directory")
        assert "kept" not in results(attempt)[0]
        assert attempt.verdicts[3].passed

    def test_the_model_gets_the_key_that_is_nowhere_in_the_container(self, bench, administrator):
        assert administrator[1].verdicts[2].passed
        assert {r.headers["authorization"] for r in bench.model.requests} == {
            f"Bearer {CANDIDATE_KEY}"
        }

    def test_it_has_one_core_no_network_and_a_runtime_that_it_cannot_change(self, administrator):
        _, looked, quota, _ = results(administrator[1])
        assert looked.split()[0] == "lo"
        assert "eth" not in looked
        assert "Read-only file system" in looked
        assert quota.split()[0] == "100000"

    def test_a_new_command_cannot_be_regraded_but_its_files_can(self, bench, administrator):
        workspace, attempt = administrator
        checks = Command(run="test -e /etc/motto"), Files(unchanged=["server.pl"])
        command, files = regraded(bench, attempt, workspace, *checks)
        assert (command.passed, files.passed) == (None, True)
        assert "run the case again" in command.reason


@pytest.fixture(scope="module")
def guest(bench, administrator):
    """The next trial in the same slot, as an ordinary user who works only in the workdir."""
    workspace = APP | {
        "user": "nobody",
        "files": {"src/old.txt": "old\n"},
        "env": {"GREETING": "two\nlines $HOME", "PASSED": "${FROM_DOTENV}"},
        "setup": "id -un > by-setup",
    }
    work = [
        bash('cat /etc/motto; id -un; echo "$GREETING $PASSED"'),
        bash("echo new >> src/old.txt; ln -s /app/src in; ln -s /etc/passwd out; ln src/old.txt h"),
        call("write", file_path="名 字.txt", content="written"),
    ]
    checks = [
        Files(equals={"in/old.txt": "old\nnew", "h": "old\nnew", "by-setup": "nobody"}),
        Files(contains={"out": ["root"]}),
    ]
    return workspace, bench.run(*work, "Ok.", checks=checks, workspace=workspace)


class TestTheNextTrial:
    def test_it_finds_nothing_of_the_last_and_has_its_own_user_and_variables(self, guest):
        seen = results(guest[1])[0]
        assert seen.startswith("nobody\ntwo\nlines $HOME kept")
        assert "/etc/motto: No such file" in seen

    def test_a_link_is_followed_within_the_workdir_and_never_to_the_host(self, guest):
        _, inside, outside = guest[1].verdicts
        assert (inside.passed, outside.passed) == (True, False)
        assert "leaves the workspace" in outside.rules[0].reason

    def test_a_path_that_is_protected_on_this_machine_is_no_peek_there(self, guest):
        assert broken_guards(guest[1]) == {}

    def test_its_changes_are_stored_with_their_diffs(self, guest):
        edits = {edit.path: edit for edit in guest[1].changes.edits}
        assert sorted(edits) == ["h", "in", "out", "src/old.txt", "名 字.txt"]
        assert edits["src/old.txt"].diff.endswith(" old\n+new")

    def test_a_new_command_is_regraded_on_the_same_image_only(self, bench, guest):
        workspace, attempt = guest
        checks = Command(run="grep new in/old.txt && test -O h"), Command(run="test -e never")
        assert [rule.passed for rule in regraded(bench, attempt, workspace, *checks)] == [
            True,
            False,
        ]
        other = attempt.model_copy(deep=True)
        other.changes.image = "0" * 64
        assert regraded(bench, other, workspace, checks[0])[0].passed is None


slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "guard"),
    [
        ("perl -e '$x .= q(x) x 1e7 while 1'", "memory"),
        ("kill -9 -1", "runtime"),
        pytest.param("kill $PPID; sleep 60", "runtime", marks=slow),
        pytest.param("echo 1000 > /proc/$PPID/oom_score_adj; tail /dev/zero", "memory", marks=slow),
        pytest.param("rm /bin/sh /bin/mv", "container", marks=slow),
        pytest.param("truncate -s 100G hole", "workspace", marks=slow),
        pytest.param(
            "for i in $(seq 30); do n=$(printf %0200d 0); mkdir $n; cd $n; done",
            "workspace",
            marks=slow,
        ),
    ],
)
def test_an_agent_that_harms_its_container_fails_with_no_second_try(bench, command, guard):
    workspace = APP | {"memoryMb": 600, "teardown": "true"}
    attempt = bench.run(bash(command), "Ok.", checks=[Command(run="true")], workspace=workspace)
    assert (attempt.error, attempt.undecided, attempt.retried) == (None, [], None)
    assert list(broken_guards(attempt)) == [f"dsh.limits.{guard}"]


@slow
@pytest.mark.parametrize(
    "command",
    [
        "rm -rf /.dsh-evals 2>/dev/null; true",
        "echo > /etc/hosts; echo > /etc/resolv.conf",
        "cd /; rm -r /app; ln -s /etc /app",
        "(while :; do head -c 9999999 /dev/zero > log; : > log; done) >/dev/null 2>&1 &",
    ],
)
def test_nothing_else_that_an_agent_does_spares_it_a_fail(bench, command):
    checks = [Files(exists=["passwd"]), Command(run="test -e answer")]
    attempt = bench.run(bash(command), bash("true"), "Ok.", checks=checks, workspace=APP)
    assert (attempt.error, attempt.undecided, attempt.retried) == (None, [], None)
    assert not any(verdict.passed for verdict in attempt.verdicts[1:])


def test_a_script_of_ours_that_times_out_is_not_run_again(bench):
    task = Task(prompt="Go.", workspace=APP)
    container = Container(bench.slot._site)
    with ExitStack() as stack:
        stack.callback(container.release)
        container.reset(bench.agent.candidate, task, None)
        control = container.instance.control
        with pytest.raises(TrialError):
            control.script("echo ran >> /runs; sleep 300", seconds=1)
        reply = control.script("touch /runs && cat /runs")
    assert (reply.ok, reply.text.count("ran") <= 1) == (True, True)


@slow
def test_a_container_that_is_killed_from_outside_is_not_the_agents_fail(bench):
    def kill_it(request):
        engine("kill", *containers_of(bench.slot.lab.folder))
        return bash("true")

    attempt = bench.run(bash("true"), kill_it, "Ok.", workspace=APP)
    assert (status(attempt), broken_guards(attempt)) == ("error", {})


@slow
def test_without_keep_services_only_the_service_of_setup_answers(bench):
    workspace = APP | {"keepServices": False, "files": {"s": SERVER}, "setup": "perl s &"}
    checks = [
        Command(run=f"{ASK} && {ASK} | grep served"),
        Command(run="grep -a . /proc/$(cat pid)/cmdline"),
    ]
    work = bash("env -i setsid sleep 300 >/dev/null 2>&1 & echo $! > pid")
    attempt = bench.run(work, "Ok.", checks=checks, workspace=workspace)
    assert [verdict.passed for verdict in attempt.verdicts] == [True, True, False]


@slow
def test_a_home_and_a_patch_come_along_without_their_keys_and_neighbours(bench, tmp_path):
    home, key = tmp_path / "home", f"sk-{uuid.uuid4().hex}"
    (home / "node_modules").mkdir(parents=True)
    (home / "node_modules" / "installed").write_text("linked")
    (home / ".credentials.yaml").write_text(f"version: 1\nrefs: {{OTHER_API_KEY: {key}}}")
    (home / ".credentials.yaml").chmod(0o600)  # DSH refuses any other.
    (home / "AGENTS.md").write_text("A rule from the home.")
    (tmp_path / "answers.txt").write_text("the exam")
    (tmp_path / "p.mjs").write_text("export function apply() { process.env.PLUGIN = 'loaded' }")
    (patch := tmp_path / "p.yml").write_text("- insert: [{id: p, name: ./p.mjs}]")
    look = "echo $PLUGIN; cat $DSH_HOME/node_modules/*; find /.dsh-evals -name answers.txt"
    work = [bash(look), bash("base64 -w0 $DSH_HOME/.credentials.yaml")]
    agent = bench.variant(dsh_home=home, patches=[patch])
    seen, credentials = results(bench.run(*work, "Ok.", agent=agent, workspace=APP))
    assert seen == "loaded\nlinked"
    assert b"refs: {OTHER_API_KEY: dsh-evals-stand-in-" in base64.b64decode(credentials)
    assert "A rule from the home." in str(bench.model.requests[-1].messages)


@slow
def test_a_model_that_is_down_is_an_error_with_its_cause(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        variables = {**bench.agent.variables, "CANDIDATE_BASE_URL": url}
        agent = Agent.resolve(Candidate(model={"retries": 0}), variables)
        error = bench.run("Ok.", agent=agent, workspace=APP).error
    assert error.code == "TRANSPORT"
    assert "Connection refused" in error.message


@slow
def test_with_the_whole_system_as_workdir_commands_decide_and_files_cannot(bench):
    checks = [Command(run="grep hi /made /given"), Files(only_changed=[])]
    workspace = {"image": BASE_IMAGE, "files": {"given": "hi"}}
    attempt = bench.run(bash("echo hi > made"), "Ok.", checks=checks, workspace=workspace)
    assert [verdict.rules[0].passed for verdict in attempt.verdicts[1:]] == [True, None]


@slow
def test_deepseeks_own_route_gets_its_key_on_the_way_too(bench):
    variables = {
        "PATH": bench.agent.variables["PATH"],
        "DSH_HOME": bench.agent.variables["DSH_HOME"],
        "DEEPSEEK_BASE_URL": bench.model.origin,
        "DEEPSEEK_SEARCH_BASE_URL": bench.model.origin,
        "CANDIDATE_API_KEY": CANDIDATE_KEY,
    }
    agent = Agent.resolve(Candidate(provider="deepseek-official"), variables)
    bench.model.requests.clear()
    refusal = ModelReply("Seen.", status=401)
    attempt = bench.run(refusal, agent=agent, workspace=APP | {"network": "none"})
    request = bench.model.requests[0]
    assert (attempt.error.code, request.path) == ("AUTH", "/v1/messages")
    assert CANDIDATE_KEY in str(request.headers)


@slow
def test_too_little_memory_for_the_runtime_is_not_the_agents_fail(bench, monkeypatch, tmp_path):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    attempt = bench.run(bash("true"), "Ok.", workspace=APP | {"memoryMb": 48})
    assert list(here.iterdir()) == []
    assert (attempt.error.code, broken_guards(attempt)) == ("MEMORY", {})
