"""Defines what a run folder holds.

Runs of earlier releases must still open, so a new field needs a default or a step in
`migration.py`.
"""

import sys
import uuid
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field, computed_field, field_serializer

from dsh_assertions import ModelError, Rule, Usage
from dsh_assertions.evidence import Spot
from dsh_assertions.trace import Record
from dsh_provider import Attempt
from dsh_provider.attempt import Replay, Spent

from ..offered import loaded_skills
from .excerpts import Excerpts, call_excerpts, result_excerpts
from .failed_calls import FailedCall, failed_calls
from .studies import Study

FORMAT_VERSION = 1
FIRST_EXTRA = 1000
"""The `repeat` of the first trial that `--settle` adds. `--repeat` cannot reach it."""
MOST_PAIRS = 30
"""The most pairs of trials that `--settle` adds for one case."""
_NOT_GRADED = "NOT_GRADED"
_MOST_CHANGED_FILES = 20

Status = Literal["pass", "fail", "error"]
TurnChoice = int | Literal["all"] | None
_Value = TypeVar("_Value")


def _new_id() -> str:
    return uuid.uuid4().hex


def _interned(figures: Mapping[str, _Value]) -> dict[str, _Value]:
    """Return a copy of a mapping with its keys interned, which saves memory in a large run."""
    return {sys.intern(name): value for name, value in figures.items()}


class TrialKey(NamedTuple):
    """Identifies a trial within its run."""

    case_id: str
    candidate: str
    repeat: int

    @property
    def is_extra(self) -> bool:
        return self.repeat >= FIRST_EXTRA

    @property
    def number(self) -> str:
        return f"extra {self.repeat - FIRST_EXTRA + 1}" if self.is_extra else f"#{self.repeat + 1}"

    @property
    def title(self) -> str:
        return f"{self.case_id} [{self.candidate}]{f' {self.number}' if self.repeat else ''}"


class Request(Record):
    """Records the task and the selection of cases that started a run, for a resume to repeat.

    A path inside the project is relative to the project's folder.
    """

    task: str = "e2e"
    """The task that made the trials, such as `e2e`."""
    datasets: str = "datasets"
    """The datasets folder. For `import`, the source of the logs."""
    domain: list[str] = []
    """The values of `--domain`."""
    case: list[str] = []
    """The values of `--case`."""
    category: list[str] = []
    """The values of `--category`."""
    candidate: list[str] = []
    """The values of `--candidate`."""
    part: list[str] = []
    """The values of `--part`."""
    repeat: int = 1
    """The number of trials for each case and candidate."""
    shard: tuple[int, int] | None = None
    """The I and N of `--shard`."""
    settle: bool = False
    """Whether `--settle` was given."""
    replay: str | None = None
    """The run folder of `--replay`."""
    sample: int | None = None
    """The value of `--sample`."""
    failed: str | None = None
    """The run folder of `--failed`."""
    failed_traces: list[str] = []
    """Trace ids of that run's failures. They identify the run after a move or a regrade."""
    picked: frozenset[str] | None = None
    """The cases that `--failed` and `--sample` left, in all shards."""
    must_pass_left_out: int = 0
    """How many cases with `mustPass` the sample had no room for."""
    limits: dict[str, Any] = {}
    """The gates and limits that were given, by their flags' names in snake case."""

    @field_serializer("picked", when_used="json-unless-none")
    def _in_order(self, picked: frozenset[str]) -> list[str]:
        return sorted(picked)


class CandidateInfo(Record):
    """Records a candidate's label, settings and fingerprint in a run's manifest."""

    label: str
    """The candidate's name in the results."""
    fingerprint: str
    """A digest of its `settings`, which tells whether the candidate has changed."""
    settings: dict[str, Any] = {}
    """What the fingerprint covers."""
    parts: dict[str, Any] | None = None
    """The parts that some settings split into, by id. Null if the run did not record them."""
    given: dict[str, str] | None = None
    """The system prompt and the tools that its model got. Null if the run did not look at them."""
    given_with_patches: dict[str, dict[str, str]] = {}
    """The same with the patches of some cases, by the digest of those patches."""
    eval_data: dict[str, Any] = {}
    """The candidate's `evalData`."""
    cwd: str | None = None
    """The candidate's `cwd`."""
    readable: list[str] = []
    """The candidate's `readable` paths."""
    key_variables: list[str] = []
    """The names of the variables that hold its keys."""
    sandboxes: list[str] = []
    """The levels that its cases run at: `container`, `jail` or `none`. Empty if not known."""
    unrecorded_settings: list[str] = []
    """The names of settings that the run did not look at. They are left out of comparisons."""


class CaseInfo(Record):
    """Records a case's id, prompt and fingerprints in a run's manifest."""

    id: str
    """The case's id."""
    domain: str
    """The case's domain."""
    category: str | None = None
    """The case's category."""
    description: str = ""
    """The case's title."""
    prompt: str = ""
    """The first thing that the user says."""
    task_fingerprint: str
    """A digest of what the agent is given."""
    fingerprint: str
    """A digest of what the agent is given and of how it is graded."""
    former_fingerprints: list[str] = []
    """Those two as 0.2.0 computed them, from the id that the engine gives the case's `image`."""
    position: int = 0
    """Its position among the selected cases, before they were split into shards."""
    candidates: list[str] | None = None
    """Which candidates take the case, when not all do."""
    must_pass: bool = False
    """Whether the case has `mustPass`."""
    expected_skills: list[str] | None = None
    """The skills that its trials should load, and no others. Null if the case does not say."""
    compares: bool = False
    """Whether an assertion grades the candidates' answers against each other."""
    workspace_checks: dict[str, tuple[str, dict[str, Any]]] = {}
    """Each workspace check's type and config, by fingerprint. They verify a rebuilt workspace."""
    limits: dict[str, int | float] = {}
    """The limits that the case or its domain sets."""
    former_ids: list[str] = []
    """The ids that it had in this run before it was renamed."""
    kept_trials: list[tuple[str, int]] | None = None
    """The candidate and repeat of each trial, if the case was gone at a resume or imported so."""
    run_by_harbor: bool = False
    """Whether it comes from a Harbor job. Its fingerprints then compare only with others such."""
    stored_id: str | None = Field(None, exclude=True)
    """In memory only: its id in the run's files, while it is compared under a newer id."""

    @property
    def fingerprints(self) -> set[str]:
        """Return every fingerprint that a run may have stored for this case or its task."""
        return {self.task_fingerprint, self.fingerprint, *self.former_fingerprints}

    def has_task_of(self, other: "CaseInfo") -> bool:
        """Return whether the two cases give the agent the same task, however they are graded."""
        own, others = self.task_fingerprint, other.task_fingerprint
        return own in other.fingerprints or others in self.fingerprints

    def is_unchanged_from(self, other: "CaseInfo") -> bool:
        return self.fingerprint in other.fingerprints or other.fingerprint in self.fingerprints

    def continuing(self, earlier: "CaseInfo") -> "CaseInfo":
        """Return a copy of this case that keeps the ids and candidates of its `earlier` version."""
        ids = [name for name in (*earlier.former_ids, earlier.id) if name != self.id]
        return self.model_copy(update={"former_ids": ids, "candidates": earlier.candidates})


class SkippedCase(Record):
    """Records a selected Harbor task that dsh-evals cannot run. It counts in no rate."""

    case_id: str
    """The id that the task would have as a case."""
    domain: str
    """The task's domain."""
    category: str | None = None
    """The task's category."""
    reason: str
    """What the task needs and dsh-evals lacks."""

    @property
    def id(self) -> str:
        return self.case_id

    def __str__(self) -> str:
        return f"Skipped {self.case_id}: {self.reason}."


class Suspect(Record):
    """Records a case on which a candidate did worse than the first, for `--settle` to repeat."""

    case_id: str
    """The id of the case."""
    candidate: str
    """The label of the candidate that did worse."""
    level: float
    """Its share of the false-alarm rate. It is stored, so that a part of a run cannot raise it."""
    lead: int = 1
    """The first candidate's largest lead on this case in the planned trials, in passes."""


class NotReplayed(Record):
    """Records a trial that `--offline` stopped because it differed from its recording."""

    case_id: str
    """The id of the trial's case."""
    candidate: str
    """The label of the trial's candidate."""
    repeat: int
    """The trial's number among those of its case and candidate, from 0."""
    replay: Replay
    """How far the replay got, and where the trial first differed."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case_id, self.candidate, self.repeat)


class Manifest(Record):
    """What a run was asked to do, and with which candidates and cases."""

    format_version: int = FORMAT_VERSION
    """The version of the run folder's format."""
    id: str = Field(default_factory=_new_id)
    """A random id for the run."""
    created: datetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    """When the run was made."""
    description: str = ""
    """The run's name in promptfoo's viewer, unless it has a label."""
    label: str | None = None
    """The run's name, from `--label`."""
    commit: str | None = None
    """The commit of the git repository around the project. Null without git. A regrade, a merge and
    a resume keep the commit of the trials.
    """
    dirty: bool | None = None
    """Whether any file of that repository was changed or new. Run folders do not count. It is also
    true if the run's shards or resumes came from different commits.
    """
    rehearsal: bool = False
    """Whether the model was scripted."""
    versions: dict[str, str] = {}
    """The versions of the packages of dsh-evals, of DSH and of promptfoo."""
    request: Request = Field(default_factory=Request)
    """The task and the flags that started the run."""
    judge: str | None = None
    """The judge's model. Null if no case of this run or shard is graded by a model."""
    simulator: str | None = None
    """The model that plays the user, if a case of this run or shard has one."""
    suite_fingerprint: str = ""
    """A digest of all selected cases. The shards of one run have the same digest."""
    suite_case_ids: list[str] | None = None
    """For a shard: the cases of all shards, in order."""
    candidates: list[CandidateInfo] = []
    """The candidates, in their order."""
    cases: list[CaseInfo] = []
    """The cases of this run or shard."""
    former_cases: list[CaseInfo] = []
    """Earlier versions of the cases, to which superseded trials belong."""
    skipped: list[SkippedCase] = []
    """The Harbor tasks that were selected, but cannot be run."""
    suspects: list[Suspect] = []
    """For `--settle`: the cases that get extra trials."""
    study: Study | None = None
    """For `ablate` and `bisect`: the parts, and the candidates that were made from them."""
    model_variables: dict[str, str] = {}
    """The variables that gave the models' URLs and names. `--offline` falls back on them."""
    not_replayed: list[NotReplayed] = []
    """The trials that `--offline` stopped, because they differ from their recordings."""

    def successor(self, **changes: Any) -> "Manifest":
        """Return a copy of this manifest for a derived run, with a new id, time and `changes`."""
        new = Manifest()
        return self.model_copy(update={"id": new.id, "created": new.created, **changes})

    def planned(self) -> list[TrialKey]:
        """List the keys of the trials that the run is meant to have."""
        labels = [candidate.label for candidate in self.candidates]
        if self.study and (asked := self.study.trials) is not None:
            return [
                TrialKey(case.id, label, repeat)
                for case in self.cases
                for repeat in range(max(asked.values(), default=0))
                for label in labels
                if repeat < asked.get(label, 0)
            ]
        return [
            TrialKey(case.id, label, repeat)
            for case in self.cases
            for repeat in range(self.request.repeat)
            for label in (labels if case.candidates is None else case.candidates)
            if case.kept_trials is None or (label, repeat) in case.kept_trials
        ]


class _OfTrial(Record):
    case_id: str
    """The id of the trial's case."""
    domain: str
    """The domain of that case."""
    candidate: str
    """The label of the trial's candidate."""
    repeat: int
    """The trial's number among those of its case and candidate, from 0."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case_id, self.candidate, self.repeat)


class TrialRecord(_OfTrial):
    """Holds one finished trial as it is stored in `trials/`, before it is graded."""

    trace_id: str = Field(default_factory=_new_id)
    """Stays the same through regrades and merges."""
    case_fingerprint: str
    check_fingerprints: list[str] = []
    """One for each of the attempt's verdicts."""
    cost: float | None = None
    saved_cost: float = 0
    """The part of `cost` that reused replies account for."""
    attempt: Attempt
    shared_parts: list[dict[str, str]] = []
    """On disk only: for each session, the files under `agents/` that hold its repeated fields."""

    @property
    def spent(self) -> Spent | None:
        """Return the tokens and cost that the trial spent on the agent, or None if not counted."""
        tokens = self.attempt.spent
        return Spent(**dict(tokens), cost=self.spent_cost) if tokens else None

    @property
    def spent_cost(self) -> float | None:
        if self.cost is None or not self.saved_cost:
            return self.cost
        return max(round(self.cost - self.saved_cost, 10), 0)


class Problem(Record):
    """Describes one reason why a trial did not pass: a failure, an undecided rule or an error."""

    cause: str
    """The rule's metric, the assertion's name, or the error's code. It is `threshold` for a score
    below the case's threshold, and `review` if only a review failed the trial.
    """
    text: str
    """What was seen, written for people. Programs read the other fields."""
    turn: TurnChoice = None
    """The `turn` of the assertion, if it has one."""
    assertion: int | None = None
    """The position in the trial's `assertions` of the assertion that found the problem."""
    evidence: list[Spot] = []
    """The places in the trace where a rule was broken."""
    paths: list[str] = []
    """The workspace files that a `files` rule objects to."""

    @property
    def reason(self) -> str:
        """Return the problem's cause and text, joined into one sentence."""
        return f"{'not graded' if self.cause == _NOT_GRADED else self.cause}: {self.text}"

    @classmethod
    def of_rule(cls, rule: Rule) -> "Problem":
        text = f"undecided: {rule.reason}" if rule.passed is None else rule.reason
        return cls(cause=rule.metric, text=text, evidence=rule.evidence, paths=rule.paths)

    @classmethod
    def of_error(cls, error: ModelError) -> "Problem":
        return cls(cause=error.code, text=error.message)


class AssertionResult(Record):
    """Holds the result of one assertion in one trial."""

    name: str
    """The assertion's metric, or else its type."""
    passed: bool
    """Whether the assertion passed."""
    score: float
    """The assertion's score, usually from 0 to 1."""
    reason: str
    """What the assertion saw."""
    undecided: bool = False
    """Whether the evidence could not tell. `passed` is false then."""
    type: str = ""
    """The assertion's type."""
    value: str = ""
    """What the assertion asks for, such as the rubric."""
    judge_replies: tuple[str, ...] = ()
    """Each reply that the judge gave, masked."""


class Review(Record):
    """Holds a person's verdict on a trial, beside the automatic grade."""

    status: Literal["pass", "fail"]
    """The person's verdict."""
    why: str
    """The person's reason."""
    created: datetime
    """When the review was stored."""
    machine_status: Status
    """The status that the assertions gave."""
    machine_problems: list[Problem] = []
    """The problems that the assertions found."""

    @property
    def overrules(self) -> bool:
        return self.status != self.machine_status


class TrialResult(_OfTrial):
    """The grade of one trial."""

    category: str | None = None
    """The category of that case."""
    status: Status
    """`fail` is the agent's doing. `error` says nothing about the agent, and counts in no pass
    rate.
    """
    output: str = ""
    """The agent's last answer."""
    problems: list[Problem] = []
    """Why the trial did not pass. Empty for a pass."""
    review: Review | None = None
    """A person's verdict on the trial. `status` and `problems` then follow it, while `score`,
    `metrics` and `assertions` stay as the machine gave them.
    """
    metrics: dict[str, int | float] = {}
    """The value of each metric, by its name."""
    usage: Usage | None = None
    """The tokens of the agent and its subagents, with those of a try that crashed. Null if the
    endpoint did not count every reply.
    """
    seconds: float | None = None
    """The agent's time, without the hooks and the time spent waiting for the endpoint."""
    cost: float | None = None
    """The cost of `usage` at the candidate's `price`. Null without a price."""
    spent: Spent | None = None
    """What this run paid for the agent. `usage` and `cost` also count the reused replies."""
    replay: Replay | None = None
    """What `--replay` did for this trial. Null in a run without it."""
    steps: int | None = None
    """The number of steps of the agent and its subagents. A step is a model reply with its calls.
    """
    skills: list[str] | None = None
    """The skills that the agent loaded. Null if that is unknown."""
    failed_calls: list[FailedCall] = []
    """The last few errors of each tool, whether or not they failed the trial."""
    changed_files: dict[str, str] = {}
    """The first 20 files that the agent changed, each with `added`, `modified` or `deleted`."""
    call_excerpts: Excerpts = ""
    """The start of the first five and the last five different tool calls, one to a line."""
    result_excerpts: Excerpts = ""
    """The start of the first five and the last five different tool results, one to a line."""
    score: float | None = None
    """The weighted mean of the assertions' scores."""
    assertions: list[AssertionResult] = []
    """What each assertion found."""
    warnings: list[str] = []
    """What a reader should know about the trial. A warning changes no status."""
    retried: bool = False
    """Whether DSH crashed, and the trial was tried a second time."""
    trace_id: str = ""
    """An id for the trial, which stays the same through regrades and merges."""
    judge_usage: Usage | None = None
    """The tokens of the judge."""
    user_usage: Usage | None = None
    """The tokens of the model that played the user."""
    user_seconds: float | None = None
    """The time of the model that played the user. It counts towards no limit."""
    waited_seconds: float = 0
    """How long rate limits held back the requests of the agent and of the simulated user."""
    phases: dict[str, float] = {}
    """The seconds of each phase: `setUp`, `startUp`, `waiting`, `model`, `tool:NAME`, `user`,
    `runtime`, `checks`, `cleanUp` and `grading`. Empty if they are unknown.
    """
    input_lengths: dict[str, int] = {}
    """The characters in each part of the requests, added up over the steps: `systemPrompt`,
    `toolSchemas`, `skills`, `tool:NAME` and `rest`. Empty if they are unknown.
    """
    reports_cache: bool = False
    """Whether the endpoint said how much of the input was cached, even if that was nothing."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wall_seconds(self) -> float | None:
        """Return the whole time of the trial, which is the sum of its `phases`."""
        return round(sum(self.phases.values()), 3) if self.phases else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reasons(self) -> list[str]:
        """A sentence for each problem that kept the trial from passing."""
        return [problem.reason for problem in self.problems]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def causes(self) -> list[str]:
        """The distinct causes of the problems that kept the trial from passing."""
        return list(dict.fromkeys(problem.cause for problem in self.problems))

    @property
    def awaits_grade(self) -> bool:
        """Return whether the trial is an error only because it has not been graded yet."""
        return self.causes == [_NOT_GRADED]

    @property
    def without_review(self) -> "TrialResult":
        """Return the trial's automatic grade, without any person's review."""
        if (review := self.review) is None:
            return self
        own = {"status": review.machine_status, "problems": review.machine_problems}
        return self.model_copy(update={**own, "review": None})

    def assertion_of(self, problem: Problem) -> AssertionResult | None:
        """Return the assertion that found a problem, or None for an error or a threshold."""
        return None if problem.assertion is None else self.assertions[problem.assertion]

    @classmethod
    def ungraded(cls, record: TrialRecord, category: str | None, why: str) -> "TrialResult":
        """Build the result of a trial that has no grade: its figures, with the status `error`.

        `why` is the reason given if the trial has no error of its own.
        """
        attempt, trace = record.attempt, record.attempt.trace
        error = attempt.error or ModelError(code=_NOT_GRADED, message=why)
        warnings = [*attempt.warnings, *(w for v in attempt.verdicts for w in v.warnings)]
        sessions = trace.sessions if trace else []
        lengths = sum((Counter(session.input_lengths) for session in sessions), Counter[str]())
        requests = [step.request for session in sessions for step in session.steps]
        edits = attempt.changes.edits[:_MOST_CHANGED_FILES] if attempt.changes else []
        has_steps = trace and (trace.root.turns or trace.root.complete)
        return cls(
            **record.model_dump(include={*_OfTrial.model_fields, "trace_id", "cost"}),
            category=category,
            status="error",
            output=attempt.answer,
            problems=[Problem.of_error(error)],
            usage=attempt.usage,
            spent=record.spent,
            replay=attempt.replay,
            seconds=attempt.seconds,
            waited_seconds=attempt.waited_seconds,
            phases=_interned(attempt.phases),
            input_lengths=_interned(lengths),
            reports_cache=any(request.reports_cache for request in requests if request),
            steps=sum(step.ended for s in sessions for step in s.steps) if has_steps else None,
            skills=loaded_skills(trace) if trace else None,
            failed_calls=failed_calls(trace),
            changed_files={edit.path: edit.change for edit in edits},
            call_excerpts=call_excerpts(trace, attempt.workspace),
            result_excerpts=result_excerpts(trace, attempt.workspace),
            warnings=list(dict.fromkeys(warnings)),
            retried=attempt.retried is not None,
            user_usage=attempt.user and attempt.user.usage,
            user_seconds=attempt.user.seconds if attempt.user and attempt.user.model else None,
        )
