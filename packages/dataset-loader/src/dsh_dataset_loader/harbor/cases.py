"""Turns the tasks that a `harbor` entry names into cases, with solve.sh as the reference."""

import math
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from ..assertion import Assertion
from ..case import HEALTH, REWARD, Case, CaseBuilder
from ..document import Place
from ..entries import EntryOfManyCases, Limits, Metadata, ReferenceCall, Reply
from ..fields import Command, OneOrMany
from ..variables import fill
from ..workspace import McpServer, Workspace
from .settings import Healthcheck, Server, Settings, Step
from .task import HarborTask, System, TaskStep, first_line

_LOGS = ("/logs/agent", "/logs/artifacts", "/logs/verifier")
_LONGEST_SECONDS = 7 * 86_400
_OUTPUT = "/logs/agent/oracle.txt"
_ENDED = "/logs/agent/exit-code.txt"
_CALL_SECONDS = 600
"""After this, DSH goes on with a command as a background job."""
_MOST_CALLS = 100


class HarborEntry(EntryOfManyCases):
    """Harbor tasks, each of which becomes a case. The other keys apply to all of them."""

    harbor: Annotated[list[Command], OneOrMany]
    """The task folders, as a glob or a list of globs, relative to this file. A glob that starts
    with `!` leaves tasks out. The entry's other keys win over `task.toml`.
    """
    why_no_prompt = "a task's prompt is its instruction.md"


class HarborWorkspace(Workspace):
    """A workspace with the parts that only a Harbor task has."""

    harbor: dict[str, Any] | None = None
    """The fields of the provider's `HarborSpec`."""
    verifiers: dict[str, Workspace] = {}
    """The container of each separate verifier, by the name of its step."""

    @property
    def envs(self) -> list[dict[str, str]]:
        of_steps = [step["reward"].get("env", {}) for step in (self.harbor or {}).get("steps", ())]
        return [self.env, *of_steps, *(each.env for each in self.verifiers.values())]


@dataclass(frozen=True)
class SkippedTask:
    """Names a Harbor task that is not run, and the missing feature that it needs."""

    id: str
    domain: str
    category: str | None
    reason: str
    must_pass: bool = False


def case_of(
    task: HarborTask, entry: HarborEntry, builder: CaseBuilder, place: Place
) -> Case | SkippedTask:
    """Build the `Case` of a Harbor task, or a `SkippedTask` if it needs an unsupported feature.

    The task's verifier becomes the last assertion, and its solve.sh the default reference. The
    entry's keys win over the task's settings, and those win over the domain's defaults. Raises
    `ValueError` if the entry does not fit the task.
    """
    metadata = _metadata(task, entry.metadata or Metadata())
    if needs := list(task.needs()):
        reason = f"it needs {', and '.join(needs)}"
        case_id, must_pass = str(metadata.case_id), builder.must_pass(entry)
        return SkippedTask(case_id, builder.domain, metadata.category, reason, must_pass)
    first, has_steps = task.steps[0], bool(task.settings.steps)
    if has_steps and (entry.follow_ups or entry.user):
        raise ValueError(f"{task.folder.name} has steps of its own; remove `followUps` and `user`")
    written = {
        "description": entry.description or task.settings.task.description or None,
        "metadata": metadata,
        "vars": {**entry.vars, "prompt": first.instruction()},
        "workspace": _workspace(task, entry.workspace or Workspace()),
        "limits": _limits(task, entry.limits or Limits()),
    }
    case = builder.build(entry.model_copy(update=written), place)
    health, *others = case.assertions
    own_health = [each for each in entry.assertions if each.type == HEALTH]
    if not any("allowToolErrors" in (each.config or {}) for each in own_health):
        allowed = {**(health.config or {}), "allowToolErrors": ["*"]}
        health = health.model_copy(update={"config": allowed})
    config = {"tests": None} if has_steps else _reward(first)
    reward = Assertion.model_construct(type=REWARD, config=config)
    case = replace(
        case,
        workspace=_with_harbors_parts(case.workspace, task, entry.limits or Limits()),
        assertions=[health, *others, reward],
        hidden=tuple(task.exam),
        reward_decides=True,
        health_decides=bool(own_health),
    )
    if has_steps:
        case = _with_later_steps(case, task, entry)
    is_solved = all((step.solution / "solve.sh").is_file() for step in task.steps)
    return _with_solution(case, task) if is_solved and not entry.reference else case


def _with_later_steps(case: Case, task: HarborTask, entry: HarborEntry) -> Case:
    """Return the case with each Harbor step after the first as a follow-up in a new session.

    The case's simulated user is removed.
    """
    options = case.options
    prompts = [fill(step.instruction(), entry.vars) for step in task.steps[1:]]
    follow_ups = [options.prefix + prompt + options.suffix for prompt in prompts]
    return replace(case, follow_ups=follow_ups, new_sessions=tuple(range(len(prompts))), user=None)


def _metadata(task: HarborTask, given: Metadata) -> Metadata:
    category = task.settings.metadata.get("category")
    own = {
        "case_id": given.case_id or task.folder.name,
        "category": given.category or (category if isinstance(category, str) else "") or None,
    }
    return given.model_copy(update=own)


def _limits(task: HarborTask, given: Limits) -> Limits:
    seconds = task.settings.agent.timeout_sec
    if not seconds or "seconds" in given.model_fields_set:
        return given
    return given.model_copy(update={"seconds": min(seconds, _LONGEST_SECONDS)})


def _container(system: System, network: str | None) -> Workspace:
    environment = system.settings
    is_built = system.dockerfile or system.compose
    has_loose_files = not (is_built or system.has_tests) and system.folder.is_dir()
    own = {
        "image": environment.docker_image,
        "dockerfile": system.dockerfile,
        "compose": system.compose,
        "build_seconds": environment.build_timeout_sec,
        "keep_entrypoint": True,
        "source": system.folder if has_loose_files else None,
        "workdir": environment.workdir,
        "cpus": environment.cpus,
        "memory_mb": environment.memory_mb,
        "network": "none" if network == "no-network" else None,
        "env": environment.env,
        "folders": dict.fromkeys(_LOGS),
    }
    return Workspace().model_copy(update=_stated(own))


def _workspace(task: HarborTask, given: Workspace) -> Workspace:
    own = _container(task.system, task.steps[0].agents_network)
    own = own.model_copy(update=_stated({"user": task.settings.agent.user}))
    servers = (*map(_server, task.settings.environment.mcp_servers), *given.mcp_servers)
    joined = {
        "env": own.env | given.env,
        "folders": own.folders | given.folders,
        "mcp_servers": list({server.name: server for server in servers}.values()),
    }
    return own.overridden_by(given).model_copy(update=_stated(joined))


def _with_harbors_parts(workspace: Workspace, task: HarborTask, limits: Limits) -> Workspace:
    settings = task.settings
    verifiers = {
        step.settings.name: _container(system, step.verifiers_network)
        for step in task.steps
        if (system := step.separate_verifier)
    }
    harbor = {
        "skillsDir": settings.environment.skills_dir,
        **_collected(settings, has_use=bool(verifiers)),
        "steps": [_step(step, limits) for step in task.steps if settings.steps],
        "strategy": settings.steps and settings.multi_step_reward_strategy,
    }
    parts: dict[str, Any] = dict(workspace) | {"harbor": _stated(harbor), "verifiers": verifiers}
    if healthcheck := settings.environment.healthcheck:
        parts["setup"] = f"{_waiting_for(healthcheck)}\n{workspace.setup or ''}"
    return HarborWorkspace.model_construct(**parts)


def _collected(settings: Settings | Step, *, has_use: bool) -> dict[str, Any]:
    """Return the `collect` hooks and the `artifacts` of a Harbor task or step, as plain data.

    `artifacts` is empty unless `has_use` says that a separate verifier needs them.
    """
    return {
        "collect": [
            hook.model_dump(exclude={"timeout_sec"}) | {"seconds": hook.timeout_sec}
            for hook in settings.verifier.collect
        ],
        "artifacts": [artifact.model_dump() for artifact in settings.artifacts if has_use],
    }


def _step(step: TaskStep, limits: Limits) -> dict[str, Any]:
    settings, files = step.settings, step.folder / "workdir"
    setup = ["bash ./setup.sh || exit"] if (files / "setup.sh").is_file() else []
    setup += [_waiting_for(settings.healthcheck)] if settings.healthcheck else []
    seconds = 0 if "seconds" in limits.model_fields_set else settings.agent.timeout_sec or 0
    own = {
        "name": settings.name,
        "reward": _reward(step),
        "minReward": settings.min_reward,
        "source": files if files.is_dir() else None,
        "setup": "\n".join(setup),
        "user": settings.agent.user,
        "seconds": min(seconds, _LONGEST_SECONDS),
        "solution": _solution(step),
    }
    return _stated(own | _collected(settings, has_use=bool(step.separate_verifier)))


def _solution(step: TaskStep) -> dict[str, Any] | None:
    """Return the folder of a step's solve.sh and the command that runs it, or None if it has none.

    The command leaves out variables that come from the user's. Only a rehearsal is given those.
    """
    if not (script := step.solution / "solve.sh").is_file():
        return None
    env = step.task.settings.solution.env
    variables = [shlex.quote(f"{name}={value}") for name, value in env.items() if "${" not in value]
    command = shlex.join(["bash", "-lc", _solve_command(script, variables)])
    return {"folder": step.solution, "command": command}


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _server(server: Server) -> McpServer:
    """Convert an MCP server in `task.toml` to a workspace's `McpServer`.

    DSH puts the server's name into tool names. So the name is cut to 32 characters, and characters
    that DSH does not allow become `_`.
    """
    name = re.sub(r"[^A-Za-z0-9_-]", "_", server.name)[:32] or "_"
    if server.transport == "stdio":
        return McpServer.model_construct(name=name, command=server.command, args=server.args)
    return McpServer.model_construct(name=name, url=server.url, headers=server.headers)


def _waiting_for(check: Healthcheck) -> str:
    """Return a shell command that waits until the container is healthy, or exits if it never is."""
    return f"""\
grace=$(($(date +%s) + {math.ceil(check.start_period_sec)})) failures=0
until timeout {check.timeout_sec:f} bash -c {shlex.quote(check.command)}; do
  if [ "$(date +%s)" -lt "$grace" ]; then sleep {check.start_interval_sec:f}; continue; fi
  failures=$((failures + 1))
  [ "$failures" -lt {check.retries} ] || {{ echo "the task's healthcheck failed"; exit 1; }}
  sleep {check.interval_sec:f}
done"""


def _reward(step: TaskStep) -> dict[str, Any]:
    """Return the config of a step's `harborReward` check.

    As in Harbor, a step does not inherit the task's time limit for the verifier.
    """
    own, of_task = step.settings.verifier, step.task.settings.verifier
    in_the_image = step.separate_verifier and step.separate_verifier.has_tests
    folders = [] if in_the_image else list(map(str, step.tests))
    config = {
        **dict(zip(("tests", "overlay"), folders, strict=False)),
        "seconds": min((own if step.settings.name else of_task).timeout_sec, _LONGEST_SECONDS),
        "user": own.user or of_task.user,
        "env": of_task.env | own.env,
    }
    return {"tests": None} | _stated(config)


def _with_solution(case: Case, task: HarborTask) -> Case:
    """Return the case with a reference solution that runs the solve.sh of each Harbor step.

    The reference gets a workspace of its own, which alone has /solution and the solution's
    variables.
    """
    workspace, own = case.workspace, task.settings.solution.env
    assert isinstance(workspace, HarborWorkspace)
    harbor = workspace.harbor or {}
    # Under other names, so that the verifier does not see them.
    aliases = {name: f"SOLUTION_{index}" for index, name in enumerate(own)}
    more: dict[str, Any] = {"env": workspace.env | {a: own[name] for name, a in aliases.items()}}
    solutions = [{"/solution": step.solution} for step in task.steps]
    if steps := harbor.get("steps"):
        solved = [step | {"folders": each} for step, each in zip(steps, solutions, strict=True)]
        more["harbor"] = harbor | {"steps": solved}
    else:
        more["folders"] = workspace.folders | solutions[0]
    reference = []
    for step in task.steps:
        seconds = max(step.settings.agent.timeout_sec or 0, case.limits.seconds or _CALL_SECONDS)
        reference += _solving(step.solution / "solve.sh", aliases, seconds)
    return replace(case, reference=reference, reference_workspace=workspace.model_copy(update=more))


def _solve_command(script: Path, variables: list[str]) -> str:
    """Return a shell command that runs solve.sh with these `NAME=value` words."""
    line = first_line(script)
    interpreter = line[2:].split() if line.startswith("#!") else ["bash"]
    program = ["env", "DEBIAN_FRONTEND=noninteractive", *variables, shlex.join(interpreter)]
    # Into a file, since a service that it starts would hold the shell's output open.
    return f"{' '.join(program)} /solution/solve.sh > {_OUTPUT} 2>&1"


def _solving(script: Path, aliases: dict[str, str], seconds: float) -> list[Reply]:
    """Return scripted replies that run solve.sh, wait up to `seconds` for it, and then answer."""
    variables = [f'{shlex.quote(name)}="${alias}"' for name, alias in aliases.items()]
    solve = (
        f"{_solve_command(script, variables)}; echo $? > {_ENDED}; "
        f'tail -c 4000 {_OUTPUT}; echo "solve.sh exited with $(cat {_ENDED})"'
    )
    wait = _bash("Wait for solve.sh", f"until [ -e {_ENDED} ]; do sleep 1; done")
    calls = min(math.ceil(seconds / _CALL_SECONDS), _MOST_CALLS)
    return [_bash("Run solve.sh", solve), *[wait] * (calls - 1), Reply(answer="Done.")]


def _bash(description: str, command: str) -> Reply:
    arguments = {"description": description, "command": command, "timeoutMs": _CALL_SECONDS * 1000}
    return Reply(calls=[ReferenceCall(name="bash", arguments=arguments)])
