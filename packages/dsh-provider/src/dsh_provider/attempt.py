"""Defines `Attempt`, what a slot returns for one trial: its trace and verdicts, but no status."""

from typing import Any

from pydantic import Field

from dsh_assertions import ModelError, Rule, Trace, Usage, Verdict
from dsh_assertions.trace import Record

from .files.changes import Changes
from .spec.recording import Recording
from .spec.task import UserReport


class HookRun(Record):
    """A `setup` or `teardown` command that has run."""

    name: str
    exit_code: int | None
    output: str


class Difference(Record):
    """The first place at which a trial's requests differ from the recorded ones."""

    place: str
    """What differed, such as `the body of skill "refunds"`."""
    diff: str = ""
    """A few lines, with `-` for the recording and `+` for this trial."""
    step: int | None = None
    """The number of the session's request that differed, from 1."""


class Replay(Record):
    """What `--replay` did for one trial."""

    reused: int = 0
    """How many requests got a recorded reply. Those of the judge and the simulated user count too.
    """
    live: int = 0
    """How many requests went to a model."""
    first_difference: Difference | None = None
    """Where the trial first differed from its recording. Null if it never did."""
    same: bool = False
    """Whether the agent and its user got only recorded replies, so the trial is no new sample."""
    run: str = ""
    """The id of the run that was replayed."""
    trace_id: str | None = None
    """The `traceId` of the recorded trial. Null if that run has no recording of this trial."""
    origin: str | None = None
    """If `same`: the trace id of the trial that first drew this sample, through all replays."""
    recorded_at: float | None = None
    """When a model wrote the oldest of the reused replies, in seconds since the Unix epoch."""
    saved: Usage | None = None
    """The agent's tokens in the reused replies."""
    saved_by_others: Usage | None = None
    """The judge's and the simulated user's tokens in the reused replies."""
    refused: bool = Field(False, exclude=True)
    """Whether the trial needed a model, which `--offline` forbids. It then counts as not run."""


class Spent(Usage):
    """The agent's tokens that a run paid for, without those of reused replies."""

    cost: float | None = None
    """The cost of these tokens. `--max-cost` counts it."""


class Attempt(Record):
    """The result of running one agent on one task, once."""

    trace: Trace | None = None
    """None when the agent never started."""
    error: ModelError | None = None
    """Why the trial cannot be judged. An error is never the agent's fault."""
    verdicts: list[Verdict] = []
    """One verdict for each check, in the order given. Empty if there is an `error`."""
    verdicts_before_error: list[Verdict] | None = None
    """The verdicts, if an error came after the agent's turn, such as in `teardown`."""
    failed_in_turns: dict[str, Verdict] = {}
    """The `files` checks that a turn had failed before an error, by `cut_short.digest_of`."""
    guards: list[Rule] = []
    """Limits and peeking, which fail a trial whatever its assertions say."""
    changes: Changes | None = None
    turn_changes: dict[int, Changes] = {}
    """For each user turn, all the changes up to its end. The last turn's are in `changes`."""
    user: UserReport | None = None
    """The user's side of the dialogue, if the task has a `user`."""
    hooks: list[HookRun] = []
    warnings: list[str] = []
    hints: list[str] = []
    """What the trial may have needed and could not see. They are shown unless it passes."""
    seconds: float | None = None
    """The agent's time, without set-up, checks and waiting for the endpoint."""
    waited_seconds: float = 0
    """How long rate limits held back the requests of the agent and of the simulated user."""
    phases: dict[str, float] = {}
    """The seconds of each phase, which add up to the trial's time in its slot. Empty if unknown."""
    workspace: str | None = None
    retried: str | None = None
    """Why a first try was discarded."""
    retried_usage: Usage | None = None
    """The tokens of the discarded try."""
    raw_events: list[dict[str, Any]] | None = None
    replay: Replay | None = None
    """None in a run without `--replay`."""
    recording: Recording | None = Field(None, exclude=True, repr=False)
    """The trial's requests to models. A run stores them in a file of their own."""

    @property
    def answer(self) -> str:
        return self.trace.answer if self.trace else ""

    @property
    def reached_verdicts(self) -> list[Verdict]:
        """The verdicts that the checks gave, whether or not an error followed them.

        Every case has a health check, so its trial has none only if the checks did not run.
        """
        return self.verdicts or self.verdicts_before_error or []

    @property
    def usage(self) -> Usage | None:
        """The tokens of the whole conversation and of a discarded try. None if unknown."""
        own = self.trace.usage if self.trace else None
        if own is None and self.trace and any(step.replied for step in self.trace.root.steps):
            return None  # The endpoint gave no counts for this try, so the total is unknown.
        return Usage.sum([own, self.retried_usage])

    @property
    def spent(self) -> Usage | None:
        """The agent's tokens that were paid for, without replayed replies. None if unknown."""
        whole, saved = self.usage, self.replay and self.replay.saved
        if not (whole and saved):
            return whole
        names = Usage.model_fields
        return Usage(
            **{name: max(getattr(whole, name) - getattr(saved, name), 0) for name in names}
        )

    @property
    def undecided(self) -> list[Rule]:
        """The rules of the guards and checks that neither passed nor failed.

        Empty if a guard has failed, since the trial then fails anyway.
        """
        if any(guard.passed is False for guard in self.guards):
            return []
        rules = [*self.guards, *(rule for verdict in self.verdicts for rule in verdict.rules)]
        return [rule for rule in rules if rule.passed is None]
