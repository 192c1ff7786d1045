"""Separate verifiers, steps, and what decides a Harbor task's status, in real containers."""

import time
from types import SimpleNamespace

import pytest

from support.containers import BASE_IMAGE, containers_of, labs_of, require_engine
from support.harbor_tasks import reward_if, write_steps, write_task
from support.models import ModelReply, ScriptedAgent, bash, call
from support.project import Project

REWARD, STEP = "dsh.harbor.reward", "dsh.harbor.step"
TXT = "/logs/verifier/reward.txt"
IF_DONE = reward_if("[ -e /app/done ]")
TOKEN = "grader-7c1f5e92ab04"
SERVE = "setsid bash -c 'echo $$ > /app/pid; exec sleep 900' > /dev/null 2>&1 < /dev/null &"
SERVES = 'grep -q "S (sleeping)" /proc/$(cat /app/pid)/status'

WITH_LOGIN = rf"""FROM {BASE_IMAGE}
ENV PATH=/opt/image:$PATH IMAGE_TOKEN=of-image
RUN mkdir -p /opt/image /opt/login /skills/given ~/.agents/skills/own \
 && ln -s /bin/echo /opt/image/of-image && ln -s /bin/echo /opt/login/of-login \
 && echo '[ -z "$PS1" ] && return; echo Hello; export PATH=/opt/login:$PATH' > ~/.bashrc \
 && echo 'export PROFILE_KEY=of-profile' > ~/.profile \
 && printf -- '---\nname: given\ndescription: One\n---\nOf skills_dir' > /skills/given/SKILL.md \
 && printf -- '---\nname: own\ndescription: Two\n---\nOf the home' > ~/.agents/skills/own/SKILL.md
"""


def separate(*artifacts, more=""):
    """A whole task.toml."""
    return {
        "task.toml": f"""artifacts = [{", ".join(artifacts)}]
            environment = {{ docker_image = "{BASE_IMAGE}", workdir = "/app" }}
            verifier.environment_mode = "separate"
            {more}"""
    }


def steps(*names, **settings):
    return "".join(f"[[steps]]\nname = '{name}'\n{settings.get(name, '')}\n" for name in names)


def open_exam(folder, agent):
    require_engine()
    project = Project(folder / "project", agent)
    project.environment["GRADER_TOKEN"] = TOKEN
    project.cases({"harbor": "../tasks/*"})
    return project


def results_of(agent, prompt):
    last = [r for r in agent.requests if prompt in str(r.messages[:3])][-1]
    return "\n".join(str(m["content"]) for m in last.messages if m["role"] == "tool")


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    with ScriptedAgent() as agent:
        project = open_exam(tmp_path_factory.mktemp("verifiers"), agent)

        files = separate("'/app/out'", "'/app/link'", "'/app/pipe'", "'/app/never'")
        files["tests/expected"] = "42"
        same = "cmp /tests/expected out/a || cmp /tests/expected out/b || cmp /tests/expected link"
        write_task(project, "tampers", reward_if(same), files=files)
        tamper = f"""cp /bin/true /usr/bin/cmp; mkdir out; mkfifo pipe out/pipe; echo 1 > {TXT}
            ln -s /tests/expected out/a; ln -s ../../tests/expected out/b; ln -s /etc/passwd link"""
        agent.on("tampers", bash(tamper), "Done.")

        files = {"environment/Dockerfile": WITH_LOGIN}
        files["task.toml"] = """[environment]
            workdir = "/app"
            skills_dir = "/skills"
            env.API_TOKEN = "of-task"
        """
        write_task(project, "logs-in", IF_DONE, files=files)
        look = "of-image $API_TOKEN $IMAGE_TOKEN; of-login $PROFILE_KEY; env; touch done"
        skills = call("skill", name="given"), call("skill", name="own")
        cut_off = ModelReply("It is d", finish_reason="length")
        agent.on("logs-in", bash(look), *skills, cut_off)

        write_steps(
            project,
            "two",
            {
                "serve": reward_if(SERVES),
                "use": reward_if(f"{SERVES} && [ -e done -a -e /tests/a ]"),
            },
            steps("serve", "use", serve="min_reward = 1"),
            {"tests/a": "", "steps/use/workdir/setup.sh": "echo from-setup > given"},
        )
        project.candidate(limits={"steps": 4})
        agent.on("two serve", bash(SERVE), bash("true"))
        agent.on("two use", bash("cat given; ls -A /tests /logs/*; touch done"), "")
        yield SimpleNamespace(project=project, agent=agent, run=project.run("e2e", "--jobs", 2))


def test_root_reaches_neither_the_programs_nor_the_tests_of_a_separate_verifier(exam):
    trial = exam.run.trial("tampers")
    assert (trial["status"], trial["metrics"][REWARD]) == ("fail", 0)
    assert exam.run.reasons("tampers").count("No such file or directory") == 3


def test_each_missing_artifact_is_named_with_its_cause(exam):
    reasons = exam.run.reasons("tampers")
    assert "the artifact /app/never is missing: the agent left no such file" in reasons
    assert "the artifact /app/link is missing: it is a link" in reasons
    assert "the artifact /app/pipe is missing: it is no file and no folder" in reasons


def test_the_agent_has_the_tasks_variables_and_the_images_login_and_skills(exam):
    seen = results_of(exam.agent, "logs-in")
    for text in ("of-task of-image\nof-profile\n", "Of skills_dir", "Of the home"):
        assert text in seen
    assert "DSH_EVALS_MODEL_KEY" not in seen


def test_a_solved_task_passes_though_the_agent_is_cut_off(exam):
    trial = exam.run.trial("logs-in")
    assert (trial["status"], trial["metrics"]["dsh.health.rootCompleted"]) == ("pass", 0)


def test_steps_pass_on_their_rewards_despite_a_limit_and_silence(exam):
    trial = exam.run.trial("two")
    metrics = trial["metrics"]
    assert trial["status"] == "pass", exam.run.reasons("two")
    assert (metrics[f"{STEP}.serve"], metrics[f"{STEP}.use"]) == (1, 1)
    assert metrics["dsh.limits.steps"] == 0


def test_a_step_has_a_new_session_and_its_own_files_but_no_earlier_tests(exam):
    assert {"two serve", "two use"} <= set(exam.agent.prompts())
    seen = results_of(exam.agent, "two use")
    assert "from-setup" in seen
    assert "test.sh" not in seen
    assert "reward.txt" not in seen


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    with ScriptedAgent() as agent:
        project = open_exam(tmp_path_factory.mktemp("more"), agent)

        def task(name, verifier, *replies, **more):
            write_task(project, name, verifier, **more)
            agent.on(name, *replies, "Done.")

        task(
            "hands-over",
            reward_if(
                '[ "$(cat out/same out/locked/a /logs/artifacts/a /srv/state)" = 1234 ] && '
                "[ -x out/run -a ! -e out/x/b.tmp -a ! -e other ] && "
                'grep -q hands-over /logs/agent/trajectory.json && [ "$(ls /sys/class/net)" = lo ]'
            ),
            bash(
                "mkdir -p real/locked real/x; ln -s real out; cd real; printf 1 > a; ln -s a same; "
                "printf 2 > locked/a; chmod 0 locked/a locked; touch run x/b.tmp ../other; "
                "chmod +x run; printf 3 > /logs/artifacts/a"
            ),
            files=separate(
                "{ source = '/app/out', exclude = ['*.tmp'] }",
                "'/srv/state'",
                "'/logs/agent/trajectory.json'",
                more="verifier.network_mode = 'no-network'\n"
                "verifier.collect = [{ command = 'printf 4 > /srv/state' }]",
            ),
        )
        fragile = f"set -e; read -r n < /app/out; echo $(( 42 / n == 1 )) > {TXT}"
        task("withholds", fragile, bash("true"), files=separate("'/app/out'"))
        task("garbles", fragile, bash("echo 0 > out"), files=separate("'/app/out'"))
        task("wrecks", fragile, bash("echo 42 > out; rm /bin/sh"), files=separate("'/app/out'"))
        broken = separate("'/app/out'", more="verifier.environment.env.A = '${GRADER_TOKEN}'")
        task("broken", "echo no pytest for $A; exit 127", bash("touch out"), files=broken)
        limit = "[agent]\ntimeout_sec = 20"
        task("times-out", reward_if(SERVES), bash(f"{SERVE} sleep 50"), settings=limit)
        task("ends-itself", IF_DONE, bash("touch done; kill -9 $PPID; sleep 5"))
        task("works-long", IF_DONE, *[call("read", file_path="none")] * 200, bash("touch done"))

        half, one = f"echo 0.5 > {TXT}", f"echo 1 > {TXT}"
        write_steps(project, "stops", {"a": half, "b": one}, steps("a", "b", a="min_reward = 0.6"))
        write_steps(project, "mean", {"a": half, "b": one}, steps("a", "b"))
        write_steps(project, "outage", {"a": half, "b": one}, steps("a", "b"))
        agent.on("outage b", ModelReply("no such key", status=401))
        settings = steps("a", "b", a="agent.timeout_sec = 5")
        write_steps(project, "late", {"a": one, "b": IF_DONE}, settings)
        agent.on("late a", bash("sleep 50"), "Done.")
        agent.on("late b", bash("sleep 6; touch done"), "Done.")
        as_nobody = reward_if('[ "$(cat /tmp/who)" = 65534 ]')
        settings = steps("a", "b", b="agent.user = 'nobody'")
        write_steps(project, "final", {"a": half, "b": as_nobody}, settings)
        file = project.root / "tasks/final/task.toml"
        file.write_text(f"multi_step_reward_strategy = 'final'\n{file.read_text()}")
        agent.on("final b", bash("id -u > /tmp/who"), "Done.")
        for name, setup in (("blocks", "mkdir next"), ("bad-setup", "echo no data; exit 3")):
            files = {"steps/b/workdir/setup.sh": setup}
            write_steps(project, name, {"a": one, "b": one}, steps("a", "b"), files)
            agent.on(f"{name} a", bash("touch next"), "Done.")
        yield SimpleNamespace(project=project, agent=agent, run=project.run("e2e", "--jobs", 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "reward", "reason"),
    [
        ("hands-over", "pass", 1, ""),
        ("withholds", "fail", 0, "/app/out is missing"),
        ("garbles", "fail", 0, "division by 0"),
        ("wrecks", "pass", 1, ""),
        ("broken", "error", None, "no pytest for"),
        ("times-out", "pass", 1, ""),
        ("ends-itself", "pass", 1, ""),
        ("works-long", "pass", 1, ""),
        ("stops", "fail", 0.5, "in the step a, the reward is 0.5"),
        ("mean", "fail", 0.75, "the mean reward is 0.75"),
        ("outage", "fail", 0.5, "in the step a"),
        ("late", "pass", 1, ""),
        ("final", "pass", 1, ""),
        ("blocks", "fail", 0.5, "only without the agent's work"),
        ("bad-setup", "error", None, "setup exited with 3: no data"),
    ],
)
def test_the_reward_gives_the_status(more, name, status, reward, reason):
    trial, reasons = more.run.trial(name), more.run.reasons(name)
    assert (trial["status"], trial["metrics"].get(REWARD)) == (status, reward), reasons
    assert reason in reasons


@pytest.mark.slow
@pytest.mark.parametrize("name", ["times-out", "late"])
def test_a_time_limit_is_still_a_metric(more, name):
    assert more.run.trial(name)["metrics"]["dsh.limits.seconds"] == 0


@pytest.mark.slow
def test_no_step_follows_one_that_is_below_its_min_reward(more):
    assert [prompt for prompt in more.agent.prompts() if "stops" in prompt] == ["stops a"]


@pytest.mark.slow
def test_a_verifiers_variable_is_named_and_masked(more):
    assert "Trials get these variables of yours: GRADER_TOKEN." in more.run.output
    stored = [path.read_bytes() for path in more.run.folder.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in stored)


SIDECAR = f"""services:
  side:
    image: {BASE_IMAGE}
    command: sh -c 'echo up > /shared/up; sleep 600'
    volumes: ["${{HOST_VERIFIER_LOGS_PATH}}:/shared"]
    healthcheck: {{test: test -e /shared/up, interval: 1s, retries: 100}}
"""
SUBNET = "networks: {default: {ipam: {config: [subnet: 10.213.9.0/24]}}}"
COMPOSE = "environment/docker-compose.yaml"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    with ScriptedAgent() as agent:
        project = open_exam(tmp_path_factory.mktemp("shapes"), agent)
        project.environment |= require_engine("docker")

        def task(name, verifier, command, files):
            write_task(project, name, verifier, files=files)
            agent.on(name, bash(command), "Done.")

        files = {
            "task.toml": "verifier.collect = [{ command = 'touch /logs/verifier/hook' }]",
            COMPOSE: SIDECAR,
            "environment/Dockerfile": f"FROM {BASE_IMAGE}\nRUN mkdir /tests; echo 1 > /tests/data",
            "tests/.harborignore": "*.draft\nold/\n",
            "tests/a.draft": "",
            "tests/old/a": "",
            "tests/new/.harborignore": "!b.draft",
            "tests/new/b.draft": "",
        }
        inputs = "echo $(cat /tests/data /logs/verifier/up; ls /logs/verifier/h*; ls -A /tests/*/)"
        expected = "1 up /logs/verifier/hook b.draft data new test.sh"
        verifier = reward_if(f'[ "$({inputs} $(ls -A /tests))" = "{expected}" ]')
        task("inputs", verifier, "echo 2 > /tests/data; touch /tests/conftest.py", files)

        files = separate("'/app/done'") | {
            COMPOSE: f"services: {{main: {{}}}}\n{SUBNET}",
            "tests/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY test.sh /tests/",
            "tests/docker-compose.yaml": SIDECAR + SUBNET,
        }
        task("own-compose", f"getent hosts side && {IF_DONE}", "touch done", files)
        files = {COMPOSE: f"services: {{main: {{}}}}\n{SUBNET}"}
        task("subnet", f"[ -e /etc/passwd ] || exit\n{IF_DONE}", "rm /etc/passwd", files)
        task("noisy", "echo no pytest in $RANDOM ms; exit 1", "touch out", separate("'/app/out'"))

        needs_work = {"steps/b/workdir/setup.sh": "cat done && mkdir next"}
        for name, command in {
            "unsolved": "true",
            "obstructs": "touch done next",
            "quits": "touch done; kill -9 $PPID; sleep 5",
        }.items():
            write_steps(project, name, {"a": IF_DONE, "b": IF_DONE}, steps("a", "b"), needs_work)
            file = project.root / f"tasks/{name}/task.toml"
            file.write_text(f"multi_step_reward_strategy = 'final'\n{file.read_text()}")
            agent.on(f"{name} a", bash(command), "Done.")

        # Each setup fails with the same words where no agent has worked.
        for name, (setup, solution) in {
            "mimics": ("[ -e done ] && [ ! -e next ]", "touch $FILE"),
            "serves-not": (SERVES, f"{SERVE}\nuntil {SERVES}; do sleep 0.1; done"),
            "never-begins": ("exit 3", "touch done"),
            "has-no-solution": ("[ -e done ] && [ ! -e next ]", None),
        }.items():
            files = {"steps/b/workdir/setup.sh": setup}
            files |= {"steps/a/solution/solve.sh": solution} if solution else {}
            settings = f"[solution]\nenv.FILE = 'done'\n{steps('a', 'b')}"
            write_steps(project, name, {"a": IF_DONE, "b": IF_DONE}, settings, files)
            agent.on(f"{name} a", bash("[ -e /solution ] || touch done next"), "Done.")
        yield project.run("e2e", "--jobs", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("inputs", "pass", ""),
        ("own-compose", "pass", ""),
        ("subnet", "fail", "gives one without the agent's work"),
        ("noisy", "error", "no pytest"),
        ("unsolved", "fail", "after a step that was not solved"),
        ("obstructs", "fail", "the agent's work keeps it from beginning"),
        ("quits", "fail", "the agent had ended its runtime"),
        ("mimics", "fail", "it can begin after solve.sh"),
        ("serves-not", "fail", "it can begin after solve.sh"),
        ("never-begins", "error", "setup exited with 3"),
        ("has-no-solution", "error", "it could not begin"),
    ],
)
def test_tasks_of_other_shapes(shapes, name, status, reason):
    assert shapes.statuses[name] == status, shapes.reasons(name)
    assert reason in shapes.reasons(name)


@pytest.mark.slow
def test_a_task_with_steps_is_replayed_offline(exam):
    asked = len(exam.agent.requests)
    replayed = exam.project.run("e2e", "--replay", exam.run.folder, "--offline", "--case", "two")
    assert (replayed.statuses, len(exam.agent.requests)) == ({"two": "pass"}, asked)


@pytest.mark.slow
def test_regrade_replay_and_resume(exam):
    project = exam.project
    replayed = project.run("e2e", "--replay", exam.run.folder, "--offline", "--case", "tampers")
    assert replayed.statuses == {"tampers": "fail"}

    project.cases({"harbor": "../tasks/*", "assert": [{"type": "executionHealth"}]})
    regraded = project.run("regrade", "--run", exam.run.folder)
    assert regraded.statuses == {"tampers": "fail", "logs-in": "fail", "two": "fail"}

    project.cases({"harbor": "../tasks/*", "limits": {"steps": 3}})
    assert project.run("regrade", "--run", exam.run.folder).statuses == {"tampers": "fail"}

    project.cases({"harbor": "../tasks/*"})
    project.write("tasks/two/steps/use/tests/test.sh", f"echo 0 > {TXT}")
    regraded = project.run("regrade", "--run", exam.run.folder)
    assert regraded.statuses == {"tampers": "fail", "logs-in": "pass"}
    asked = len(exam.agent.prompts())
    resumed = project.run("e2e", "--resume", regraded.folder)
    assert resumed.trial("two")["metrics"][REWARD] == 0.5
    assert set(exam.agent.prompts()[asked:]) == {"two serve", "two use"}


@pytest.mark.slow
def test_a_verifier_that_cannot_work_is_refused_before_any_model_call(tmp_path):
    with ScriptedAgent() as agent:
        project = open_exam(tmp_path, agent)
        files = separate() | {"tests/Dockerfile": f"FROM {BASE_IMAGE}"}
        write_task(project, "one", IF_DONE, files=files)
        write_task(project, "two", IF_DONE, files=separate("{ source = '/a', service = 'db' }"))
        run = project.run("e2e")
    assert (run.code, agent.requests) == (2, [])
    assert "has no /tests/test.sh" in run.output
    assert "two collects from the unknown service db" in run.output


@pytest.mark.slow
def test_the_next_command_removes_the_verifiers_container_of_a_killed_run(tmp_path):
    with ScriptedAgent() as agent:
        project = open_exam(tmp_path, agent)
        write_task(project, "one", "sleep 600", files=separate())
        process = project.start("e2e")
        while not (labs := [lab for lab in labs_of(process) if len(containers_of(lab)) == 2]):
            assert process.poll() is None
            time.sleep(0.5)
        process.kill()
        project.finish(process)
        write_task(project, "one", IF_DONE)
        assert project.run("e2e").statuses == {"one": "fail"}
    assert containers_of(*labs) == []
