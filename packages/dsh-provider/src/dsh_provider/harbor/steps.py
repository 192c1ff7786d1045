"""Leads the agent through the steps of a Harbor task, and works out the trial's reward."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from statistics import fmean

from dsh_assertions import Check, HarborReward, Rule, Trace, Verdict
from dsh_assertions.checks.harbor import METRIC, metric_of, same_words

from ..checking import evaluate, verdict_or_undecided
from ..cut_short import digest_of
from ..errors import TrialError
from ..hooks import Hooks
from ..spec.harbor import HarborSpec, Step
from ..spec.task import Task
from ..users.user import User
from ..workspace.contained import ContainedWorkspace
from .artifacts import PUBLISHED
from .verifier import AGENT_LOGS, verify

_OF_A_STEP = "dsh.harbor.step"
_NO_STEP = ""


@dataclass
class HarborSteps(User):
    """Grades a Harbor task. If the task has steps, this is also the trial's user."""

    task: Task
    spec: HarborSpec
    checks: Sequence[Check]
    workspace: ContainedWorkspace
    hooks: Hooks
    files_of_turn: Callable[[Trace], None]
    """Checks the files of a step, before its verifier and the next step change them."""
    _verdicts: list[Verdict] = field(default_factory=list)
    """One for each step that is over."""
    _is_over: bool = False

    def begin(self) -> None:
        """Prepare the Harbor task's first step, if it has steps. May raise `TrialError`."""
        for step in self.spec.steps[:1]:
            self.workspace.begin_step(step, self.hooks)

    def next_turn(self, trace: Trace, said: Sequence[str]) -> str | None:
        """Grade the Harbor step that has ended, prepare the next, and return its instruction.

        Return None when no step follows. `evaluate` grades the last step.
        """
        steps, number = self.spec.steps, len(said)
        if 0 < number < len(steps):
            self.files_of_turn(trace)
            self._grade_step(trace)
            if not self._is_over:
                self._prepare(steps[number], trace)
        instructions = [self.task.prompt, *self.task.follow_ups]
        return None if self._is_over or number == len(steps) else instructions[number]

    def evaluate(self, trace: Trace, *, has_files: bool) -> list[Verdict]:
        """Run the checks and then the Harbor verifier, and return a verdict for each check.

        Without `has_files`, only the verifier gets the workspace.
        """
        workspace, own = self.workspace, self._reward
        others = [check for check in self.checks if check is not own]
        verdicts = iter(evaluate(others, trace, workspace if has_files else None, workspace.stop))
        return [self._grade(trace) if check is own else next(verdicts) for check in self.checks]

    def failed(self) -> dict[str, Verdict]:
        """Return the failed reward verdict by its check's digest, if no later step can undo it.

        Otherwise the result is empty.
        """
        is_lost = self.spec.strategy == "mean" and any(each.failed for each in self._verdicts)
        return {digest_of(self._reward): self._combined()} if is_lost else {}

    @property
    def _reward(self) -> HarborReward:
        return HarborReward.last_of(self.checks)

    def _grade(self, trace: Trace) -> Verdict:
        if not self.spec.steps:
            return self._verify(Step(name=_NO_STEP, reward=self._reward), trace)
        if not self._is_over:
            self._grade_step(trace)
        if not self._is_over:
            self._end_with(False, "it was never begun, since the agent had ended its runtime")
        return self._combined()

    def _verify(self, step: Step, trace: Trace) -> Verdict:
        spec, workspace = self.spec, self.workspace
        separate = self.task.workspace.verifiers.get(step.name)
        hooks, artifacts = [*spec.collect, *step.collect], [*spec.artifacts, *step.artifacts]
        is_last = len(self._verdicts) + 1 >= len(spec.steps)
        run = partial(verify, step.reward, trace, workspace, separate, hooks, artifacts, is_last)
        workspace.time_limits.clear()
        return verdict_or_undecided(HarborReward.type, run, workspace.stop, workspace.time_limits)

    def _grade_step(self, trace: Trace) -> None:
        """Run the current step's verifier, and keep its verdict.

        The trial ends after the last step, or if the reward is missing or too low.
        """
        step = self.spec.steps[len(self._verdicts)]
        self._verdicts.append(verdict := self._verify(step, trace))
        rewards, least = verdict.counts, step.min_reward.items()
        is_short = any(rewards.get(metric_of(name), -inf) < value for name, value in least)
        self._is_over = not rewards or is_short or len(self._verdicts) == len(self.spec.steps)

    def _prepare(self, step: Step, trace: Trace) -> None:
        """Empty the earlier Harbor step's logs and tests, and set up the next step.

        If that fails, end the trial. The step fails if the agent is the cause, and is otherwise
        undecided.
        """
        workspace, earlier = self.workspace, self.spec.steps[len(self._verdicts) - 1]
        emptied = [AGENT_LOGS, PUBLISHED]
        if earlier.name not in self.task.workspace.verifiers:
            emptied += "/tests", "/logs/verifier"
        try:
            workspace.sandbox.replace_folders(dict.fromkeys(emptied), workspace.fixture)
            workspace.begin_step(step, self.hooks)
        except TrialError as error:
            if blame := self._why_the_agent_caused(error, step, trace):
                self._end_with(False, f"{blame}: {error}")
            else:
                self._end_with(None, f"it could not begin: {error}")

    def _why_the_agent_caused(self, error: TrialError, step: Step, trace: Trace) -> str | None:
        """Say why the agent is the cause of a step's failed setup, or return None if it may not be.

        To tell, the setup may be run again in a new container. A setup may need the work of earlier
        steps, and then fails there too. So it is also tried after their reference solutions.
        """
        if self.workspace.sandbox.instance.was_stopped_from_outside():
            return None
        if any(verdict.failed for verdict in self._verdicts):
            return "it cannot begin after a step that was not solved"
        with suppress(TrialError):
            if (untouched := self._setup_error(step, solved=False)) is None:
                return "it can begin only without the agent's work" if trace.calls() else None
            if trace.calls() and not same_words(untouched, error.message):
                return "the agent's work keeps it from beginning"
            can_solve = any(each.solution for each in self.spec.steps[: len(self._verdicts)])
            if can_solve and self._setup_error(step, solved=True) is None:
                return "it can begin after solve.sh, but not after the agent's work"
        return None

    def _setup_error(self, step: Step, *, solved: bool) -> str | None:
        """Begin a step in a container where no agent has worked, and return the error, if any.

        Raises `TrialError` if that container does not start.
        """
        with self.workspace.untouched(solved=solved) as second:
            try:
                second.begin_step(step, Hooks(second.sandbox, self.hooks.environment))
            except TrialError as error:
                return error.message
        return None

    def _end_with(self, passed: bool | None, reason: str) -> None:
        self._verdicts.append(Verdict(rules=[Rule(metric=METRIC, passed=passed, reason=reason)]))
        self._is_over = True

    def _combined(self) -> Verdict:
        """Combine the verdicts of the Harbor steps into one, with the mean or the final reward.

        It is undecided only if an undecided step could matter.
        """
        steps = dict(zip((step.name for step in self.spec.steps), self._verdicts, strict=False))
        counted = self._verdicts[-1:] if self.spec.strategy == "final" else self._verdicts
        decided = [each.metrics for each in counted if not each.undecided]
        names = dict.fromkeys(name for rewards in decided for name in rewards)
        counts = {name: fmean(rewards.get(name, 0) for rewards in decided) for name in names}
        passed: bool | None = counts.get(METRIC, 1) == 1
        reasons = [
            f"in the step {n}, {v.rules[0].reason}" for n, v in steps.items() if not v.passed
        ]
        if passed and len(decided) < len(counted):
            passed, counts = None, {}
        else:
            reasons.insert(0, f"the {self.spec.strategy} reward is {counts[METRIC]:g}")
        counts |= {f"{_OF_A_STEP}.{n}": v.metrics[METRIC] for n, v in steps.items() if v.metrics}
        warnings = [f"in the step {n}, {text}" for n, v in steps.items() for text in v.warnings]
        rule = Rule(metric=METRIC, passed=passed, reason="; ".join(reasons))
        return Verdict(rules=[rule], counts=counts, warnings=warnings)
