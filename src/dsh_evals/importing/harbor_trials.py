"""Reads the folder that Harbor writes for a trial: its task, agent, reward and trajectory."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from dsh_assertions import ModelError, Session, Trace, Usage, from_atif
from dsh_assertions.checks.harbor import verdict_on
from dsh_assertions.formats.parsing import Shape, located
from dsh_provider import Attempt
from dsh_provider.dsh.files_read import working_directory
from dsh_provider.dsh.log_replay import UNREADABLE
from dsh_provider.dsh.payloads import storable
from dsh_provider.secrets.environment import secrets_in

from .found import Found, HarborTrial
from .json_files import read_json
from .trajectories import one_after_another, read_trajectory, resolve_inside, with_referenced_files

_RESULT, _CONFIG, _LOG = "result.json", "config.json", "trial.log"
_TRAJECTORY = "agent/trajectory.json"
# An agent can cause each of these, for example with a program that never ends.
_OF_THE_AGENT = {
    *("AgentTimeoutError", "NonZeroAgentExitCodeError", "AgentSafetyRefusalError"),
    *("ContextWindowExceededError", "ContextLengthExceededError", "ContentPolicyViolationError"),
    *("OutputTokenExceededError", "OutputLengthExceededError"),
    *("MemoryLimitExceededError", "SandboxLikelyOutOfMemoryError"),
    *("AddTestsDirError", "VerifierTimeoutError", "DownloadVerifierDirError"),
    *("RewardFileNotFoundError", "RewardFileEmptyError", "VerifierOutputParseError"),
}
_VARIABLE = re.compile(r"\$\{(\w+)")
_OPTIONS = ("kwargs", "skills", "mcp_servers")
_WITHOUT_A_MODEL = ("oracle", "nop")


class _Timing(Shape):
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def seconds(self) -> float | None:
        start, end = self.started_at, self.finished_at
        return max(end.timestamp() - start.timestamp(), 0) if start and end else None


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValueError):
        return validate(value)
    return None


class _Spending(Shape):
    n_input_tokens: NonNegativeInt | None = None
    n_cache_tokens: NonNegativeInt | None = None
    n_output_tokens: NonNegativeInt | None = None
    cost_usd: Annotated[NonNegativeFloat, Field(allow_inf_nan=False)] | None = None


class _Exception(Shape):
    exception_type: str
    exception_message: str = ""


class _Rewards(Shape):
    rewards: dict[str, Annotated[float, Field(allow_inf_nan=False)]] | None = None


class _Step(Shape):
    step_name: str = ""
    # Harbor takes these figures from files that the agent can write.
    agent_result: Annotated[_Spending | None, WrapValidator(_none_if_invalid)] = None
    agent_execution: _Timing | None = None
    exception_info: _Exception | None = None


class _Task(Shape):
    path: str | None = None
    name: str | None = None
    source: str | None = None

    @property
    def folder(self) -> str:
        """The name of the task's folder, which is also its id as one of our cases."""
        return PureWindowsPath(self.path or self.name or "").name  # It reads both separators.


class _Model(Shape):
    name: str


class _Agent(Shape):
    name: str | None = None
    import_path: str | None = None
    model_name: str | None = None
    model_info: _Model | None = None

    @property
    def options(self) -> dict[str, Any]:
        given = self.model_extra or {}
        return {name: given[name] for name in _OPTIONS if given.get(name)}


class _Verifier(Shape):
    disable: bool = False


class _Config(Shape):
    trial_name: str
    task: _Task
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()


class _Result(_Step):
    task_name: str
    task_checksum: str = ""
    config: _Config
    agent_info: _Agent
    verifier_result: _Rewards | None = None
    reward_valid: bool = True
    step_results: list[_Step] | None = None

    @property
    def steps(self) -> list[_Step]:
        """The results of a task's steps. A task without steps is its own only step."""
        return self.step_results or [self]

    @property
    def exceptions(self) -> list[_Exception]:
        steps = [self, *(self.step_results or [])]
        return [step.exception_info for step in steps if step.exception_info]

    @property
    def agent_may_be_the_cause(self) -> bool:
        """Whether the agent ran, and its work can explain each exception."""
        kinds = {each.exception_type for each in self.exceptions}
        has_run = any(step.agent_execution for step in self.steps)
        return has_run and bool(kinds) and kinds <= _OF_THE_AGENT


def is_harbor_trial(folder: Path, files: list[str]) -> bool:
    """Return whether a folder, which holds `files`, is one of Harbor's trials."""
    if _LOG in files and (folder / "agent").is_dir() and (folder / "verifier").is_dir():
        return True  # Also if its other files are damaged.
    for name in (name for name in (_CONFIG, _RESULT) if name in files):
        try:
            if isinstance(document := read_json(folder / name), dict) and "trial_name" in document:
                return True
        except ValueError:
            continue
    return False


def secrets_of(folder: Path, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the secrets in a Harbor trial's `config.json`, with `${NAME}` read from `variables`."""
    with suppress(ValueError):
        for secret in secrets_in(read_json(folder / _CONFIG), variables):
            name = _VARIABLE.match(secret)
            yield variables.get(name[1], "") if name else secret


def read_harbor_trial(folder: Path, origin: str) -> Found:
    """Read a Harbor trial's folder as an imported trace, with its task, reward and spending.

    With no valid reward, the trial gets a reward of 0 if the agent may be the cause. Otherwise it
    is an error.
    """
    try:
        with located(_RESULT):
            result = _Result.model_validate(storable(read_json(folder / _RESULT)))
    except ValueError as error:
        return _without_result(folder, origin, str(error))
    attempt, trial = Attempt(), _trial(result.config, result.task_name, result.agent_info)
    trial.checksum = result.task_checksum
    try:
        trace = _trace(folder, result)
    except ValueError as error:  # The agent can write there, so this must not undo its reward.
        trace = Trace(sessions=[Session(complete=False)])
        trial.why_no_trace = str(storable(str(error)))
    _add_spending(result, trace, trial)
    seconds = [(step.agent_execution or _Timing()).seconds for step in result.steps]
    attempt.seconds = None if None in seconds else sum(filter(None, seconds))
    attempt.trace, attempt.workspace = trace, working_directory(trace)
    raised = [f"{each.exception_type}: {each.exception_message}" for each in result.exceptions]
    rewards = result.verifier_result and result.verifier_result.rewards
    is_examined = trial.agent not in _WITHOUT_A_MODEL and not result.config.verifier.disable
    if rewards and result.reward_valid:
        trial.reward = verdict_on(rewards)
    elif is_examined and result.agent_may_be_the_cause:
        why = f", since Harbor gave none after {result.exceptions[-1].exception_type}"
        trial.reward = verdict_on({"reward": 0}, why)
    if trial.reward:
        attempt.warnings = [f"Harbor recorded {each}" for each in raised]
    else:
        why = "; ".join(raised) or "its verifier did not run"
        attempt.error = ModelError(code="NO_REWARD", message=f"Harbor gave no valid reward: {why}")
    return Found(origin, attempt, trial.task, {trial.model} if trial.model else set(), trial)


def _without_result(folder: Path, origin: str, why: str) -> Found:
    """Return an error entry for a trial that Harbor did not finish, with its task if known."""
    try:
        config = _Config.model_validate(storable(read_json(folder / _CONFIG)))
    except ValueError:
        return Found.unreadable(origin, str(storable(why)))
    error = ModelError(code=UNREADABLE, message=f"{storable(why)}; let Harbor finish the job")
    trial = _trial(config, config.trial_name, config.agent)
    return Found(origin, Attempt(error=error), trial.task, harbor=trial)


def _trial(config: _Config, task_name: str, agent: _Agent) -> HarborTrial:
    return HarborTrial(
        task=config.task.folder or task_name.rpartition("/")[2],
        dataset=config.task.source,
        # With neither of these, Harbor runs its oracle.
        agent=config.agent.name or config.agent.import_path or "oracle",
        model=config.agent.model_name or (agent.model_info.name if agent.model_info else None),
        options=config.agent.options,
    )


def _trace(folder: Path, result: _Result) -> Trace:
    places = [f"steps/{step.step_name}/{_TRAJECTORY}" for step in result.step_results or []]
    parts = []
    for place in places or [_TRAJECTORY]:
        with located(place):
            file = resolve_inside(folder, place)
            parts.append(with_referenced_files(read_trajectory(file), file.parent, {file}))
    return from_atif(one_after_another(parts), user_may_end=True)


def _add_spending(result: _Result, trace: Trace, trial: HarborTrial) -> None:
    """Set a trial's cost from Harbor's result, and its trace's tokens too if the trace has none."""
    spent = [step.agent_result or _Spending() for step in result.steps]
    if None not in (costs := [each.cost_usd for each in spent]):
        trial.cost = sum(filter(None, costs))
    if trace.counted_usage is None and all(each.n_input_tokens is not None for each in spent):
        trace.tokens_totalled = True
        trace.root.overhead = Usage(
            input=sum(each.n_input_tokens or 0 for each in spent),
            cached=sum(each.n_cache_tokens or 0 for each in spent),
            output=sum(each.n_output_tokens or 0 for each in spent),
        )
