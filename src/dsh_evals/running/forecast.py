"""Implements `--dry-run`: lists a run's trials, and estimates its time and cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean

from dsh_provider import Agent

from ..errors import RefusalError
from ..store import CandidateInfo, CaseInfo, Manifest, RunFolder, TrialResult
from ..store.folder import newest_first
from ..text import amount, duration, plural, short_path
from .schedule import PlannedTrial, slots_for

_MAX_RUNS = 20
_SIMILARITIES = {
    "candidate": "the same case and candidate",
    "model": "the same case and model, with other settings",
    "domain": "other cases of the domain, with the same candidate",
}
_Key = tuple[str, object, str]


@dataclass(frozen=True)
class Forecast:
    """Holds what a run would do, with estimates of its time, tokens and cost.

    An estimate is None unless every trial has a similar earlier trial.
    """

    cases: list[str]
    """The ids of the cases that have a trial to run."""
    candidates: list[str]
    trials: int
    slots: int
    seconds: float | None
    """The agents' time on that many slots, without set-up, checks and grading."""
    cost: float | None
    """At today's prices, without the judge and the simulated user."""
    tokens: int | None
    basis: dict[str, int]
    """How many trials are estimated from each kind of earlier trial. The others are unknown."""
    runs: list[Path]
    """The runs that hold those earlier trials."""
    notes: list[str] = field(default_factory=list)
    exit_code: int = 0

    def __str__(self) -> str:
        what = f"{plural(self.trials, 'trial')} of {plural(len(self.cases), 'case')}"
        seconds = "unknown" if self.seconds is None else f"about {duration(self.seconds)}"
        tokens = "unknown" if self.tokens is None else f"about {self.tokens:,}"
        cost = "unknown" if self.cost is None else f"about {amount(self.cost, 4)}"
        lines = [
            *self.cases,
            f"Dry run: {what} on {plural(self.slots, 'slot')}, for {', '.join(self.candidates)}.",
        ]
        if self.trials:
            lines += [f"Time: {seconds}. Tokens: {tokens}. Cost: {cost}.", *self._describe_basis()]
        return "\n".join([*lines, *self.notes])

    def _describe_basis(self) -> Iterator[str]:
        if not self.runs:
            yield "No earlier run has trials like these. To get some, run a few without --dry-run."
            return
        yield f"Judged from {', '.join(map(short_path, self.runs))}:"
        yield from (f"  {plural(n, 'trial')} by {like}" for like, n in self.basis.items())
        if unknown := self.trials - sum(self.basis.values()):
            yield f"  {plural(unknown, 'trial')} by nothing, so the totals are unknown"
        yield "That leaves out set-up, checks, grading, the judge and a simulated user."


@dataclass(eq=False)
class _SimilarTrials:
    """Averages the time, tokens and cost of earlier trials that resemble a planned trial."""

    results: dict[str, TrialResult] = field(default_factory=dict)
    runs: dict[Path, None] = field(default_factory=dict)
    _costs: dict[Agent, float | None] = field(default_factory=dict)

    @cached_property
    def seconds(self) -> float | None:
        return _mean(result.seconds for result in self.results.values())

    @cached_property
    def tokens(self) -> float | None:
        return _mean(r.usage.total if r.usage else None for r in self.results.values())

    def cost(self, agent: Agent) -> float | None:
        if agent not in self._costs:
            self._costs[agent] = _mean(agent.cost(r.usage) for r in self.results.values())
        return self._costs[agent]


def earlier_runs(runs: Path, *named: Path | None) -> Iterator[RunFolder]:
    """Yield the `named` runs and then the latest runs, without rehearsals and imports."""
    for path in dict.fromkeys([*filter(None, named), *newest_first(runs)]):
        with suppress(RefusalError):
            run = RunFolder.open(path)
            if not run.manifest.rehearsal and run.manifest.request.task != "import":
                yield run


def forecast(
    manifest: Manifest, trials: Sequence[PlannedTrial], jobs: int, earlier: Iterable[RunFolder]
) -> Forecast:
    """Estimate a run's time, tokens and cost from the most similar trials of earlier runs."""
    known = _index_trials(islice(earlier, _MAX_RUNS))
    candidates = {candidate.label: candidate for candidate in manifest.candidates}
    basis: Counter[str] = Counter()
    estimates, nothing = [], _SimilarTrials()
    for trial in trials:
        keys = _similarity_keys(trial.case.info, candidates[trial.label])
        closest = next((key for key in keys if key in known), None)
        basis[closest[0] if closest else ""] += 1
        estimates.append((trial, known[closest] if closest else nothing))
    used = dict.fromkeys(found for _, found in estimates)
    slots, tokens = slots_for(trials, jobs), _total(found.tokens for _, found in estimates)
    seconds = _total(found.seconds for _, found in estimates)
    if seconds:
        serial = sum(found.seconds or 0 for trial, found in estimates if trial.serial)
        seconds = max(seconds / slots, serial, *(found.seconds or 0 for found in used))
    unpriced = dict.fromkeys(trial.label for trial in trials if not trial.agent.candidate.price)
    return Forecast(
        cases=list(dict.fromkeys(trial.case.info.id for trial in trials)),
        candidates=list(candidates),
        trials=len(trials),
        slots=slots,
        seconds=seconds,
        cost=_total(found.cost(trial.agent) for trial, found in estimates),
        tokens=None if tokens is None else round(tokens),
        basis={text: basis[like] for like, text in _SIMILARITIES.items() if basis[like]},
        runs=list(dict.fromkeys(path for found in used for path in found.runs)),
        notes=[f"Cost needs a `price` in the candidate file of {label}." for label in unpriced],
    )


def _similarity_keys(case: CaseInfo, candidate: CandidateInfo) -> list[_Key]:
    """Return the keys by which a trial is matched to earlier trials, the closest match first."""
    task = (case.id, case.task_fingerprint)
    return [
        ("candidate", task, candidate.fingerprint),
        ("model", task, str(candidate.settings.get("model"))),
        ("domain", case.domain, candidate.fingerprint),
    ]


def _index_trials(runs: Iterable[RunFolder]) -> dict[_Key, _SimilarTrials]:
    """Group the trials of earlier runs by their similarity keys.

    Errors are left out, since they may have ended early. A trial that a regrade copied is counted
    once.
    """
    known: dict[_Key, _SimilarTrials] = defaultdict(_SimilarTrials)
    for run in runs:
        cases = {case.id: case for case in run.manifest.cases}
        candidates = {candidate.label: candidate for candidate in run.manifest.candidates}
        with suppress(RefusalError):
            for trace_id, result in run.grades().items():
                case, candidate = cases.get(result.case_id), candidates.get(result.candidate)
                if case and candidate and result.status != "error":
                    for found in (known[key] for key in _similarity_keys(case, candidate)):
                        found.results[trace_id], found.runs[run.path] = result, None
    return dict(known)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _total(values: Iterable[float | None]) -> float | None:
    every = list(values)
    return None if None in every else sum(filter(None, every))
