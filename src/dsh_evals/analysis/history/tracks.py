"""Follows each case through the runs, and classifies it as flaky, broken, fixed or steady."""

from collections import Counter, defaultdict
from collections.abc import Collection, KeysView, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import comb
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from ...store import CandidateInfo, Status
from ..comparison import differences
from .past_run import CaseVersion, Cell, LeftOut, PastRun
from .settings import Noise

State = Literal["broken", "flaky", "fixed", "changed", "failing", "passing", "unknown", "removed"]
"""The states, in the order in which reports list them."""

CONVINCING_TRIALS = 3
"""The fewest trials that must agree before a change counts as confirmed."""
_CONVINCING_RUNS = 2
# After this many runs that agree, earlier runs no longer affect the state.
_LONG_STREAK = 20
_BEYOND_CHANCE = 0.01
STATES: tuple[State, ...] = get_args(State)
_STATES_WITH_A_START = ("broken", "fixed", "changed")
_AGENT_VERSIONS = ("deepseek-harness-sdk", "deepseek-harness-runtime-bin")

_Version = tuple[str, str | None, str | None]


class RunVerdicts(NamedTuple):
    """Counts the passes and failures of one case in one run. There is at least one of them."""

    run: int
    passed: int
    failed: int
    agent: str = ""
    """A text that is equal for equal candidates."""

    @property
    def outcome(self) -> tuple[bool, bool]:
        return self.passed > 0, self.failed > 0


def trend(runs: Sequence[RunVerdicts]) -> tuple[State, Sequence[RunVerdicts]]:
    """Classify a case as broken, flaky, fixed and so on, from its verdicts in each run in order.

    Return that state, and the latest runs in a row that had the same outcome.
    """
    streaks = [list(alike) for _, alike in groupby(runs, lambda run: run.outcome)]
    return (_state(runs, streaks), streaks[-1]) if runs else ("unknown", [])


def is_long_streak(streak: Sequence[RunVerdicts]) -> bool:
    return len(streak) >= _LONG_STREAK


def trials_in(runs: Sequence[RunVerdicts]) -> int:
    return sum(run.passed + run.failed for run in runs)


def _state(runs: Sequence[RunVerdicts], streaks: list[list[RunVerdicts]]) -> State:
    last = streaks[-1]
    passes, fails = last[0].outcome
    if passes and fails:
        return "flaky"
    if len(streaks) == 1 or (passes and is_long_streak(last)):
        return "passing" if passes else "failing"
    if _is_steady(runs, streaks) or _chance_of(last, runs) <= _BEYOND_CHANCE:
        return "fixed" if passes else "broken"
    return "failing" if is_long_streak(last) else "flaky"


def _is_steady(runs: Sequence[RunVerdicts], streaks: list[list[RunVerdicts]]) -> bool:
    """Return whether a case's history shows no sign of flakiness.

    No run may have both passes and failures, and each earlier change must have lasted or had a
    cause.
    """
    return not any(all(run.outcome) for run in runs) and all(
        (len(streak) >= _CONVINCING_RUNS and trials_in(streak) >= CONVINCING_TRIALS)
        or _was_undone(before[-1], streak, after[0], runs)
        for before, streak, after in zip(streaks, streaks[1:], streaks[2:], strict=False)
    )


def _was_undone(
    before: RunVerdicts,
    streak: list[RunVerdicts],
    after: RunVerdicts,
    runs: Sequence[RunVerdicts],
) -> bool:
    """Return whether a change of the candidate explains a streak of runs with the same outcome.

    The change must have begun the streak, and been undone at its end.
    """
    otherwise = {run.agent for run in runs if run.outcome != streak[0].outcome}
    return before.agent == after.agent and otherwise.isdisjoint(run.agent for run in streak)


def _chance_of(streak: list[RunVerdicts], runs: Sequence[RunVerdicts]) -> float:
    """Return the chance that a case's trials, shuffled, would end in so many passes or fails.

    `streak` holds the last of `runs`, whose trials all went the same way.
    """
    alike = sum(run.passed if streak[0].passed else run.failed for run in runs)
    return comb(alike, trials_in(streak)) / comb(trials_in(runs), trials_in(streak))


@dataclass(frozen=True)
class Track:
    """Holds the history of one case for one candidate. Runs are indexes into `History.runs`."""

    case_id: str
    candidate: str
    case: CaseVersion
    cells: dict[int, Cell]
    counted: Collection[int]
    """The runs whose verdicts count. The rest repeat a verdict or ran another version."""
    state: State
    passed: int
    failed: int
    streak: int
    """How many of the latest trials went the same way."""
    since: int | None
    """For a broken, fixed or changed case, the run in which that happened."""
    last: int | None
    """The run that holds its latest verdict."""
    changes: list[str]
    """The settings that changed in the run in which the case broke or was fixed."""

    @property
    def is_confirmed(self) -> bool:
        """Whether enough trials confirm that the case is broken or fixed. True for other states."""
        return self.state not in ("broken", "fixed") or self.streak >= CONVINCING_TRIALS

    @property
    def causes(self) -> list[str]:
        """The distinct causes of the case's failures, those of the latest runs first."""
        cells = sorted(self.cells.items(), key=lambda item: (item[0] in self.counted, item[0]))
        return list(dict.fromkeys(cause for _, cell in reversed(cells) for cause in cell.causes))


class History:
    """Follows each case through a list of past runs, which are in order of time."""

    def __init__(
        self, runs: Sequence[PastRun], left_out: Sequence[LeftOut] = (), folder: Path | None = None
    ) -> None:
        self.runs, self.left_out = runs, left_out
        self.folder = folder
        """The folder of runs that `--run` named. A new run must lie in it to join this history."""
        self._judged = {case for run in runs for case in run.judged}
        self._simulated = {case for run in runs for case in run.simulated}
        # A trace keeps its id through a regrade, a merge and a copy.
        self._first_held: dict[str, int] = {}
        # A review may have been given or withdrawn in only one of the runs that hold its trial.
        reviews = sorted((each for run in runs for each in run.reviews), key=lambda r: r.created)
        self._reviews = {review.trace_id: review.status for review in reviews}
        self.sources: list[list[int]] = []
        """For each run, the earlier ones that hold some of its trials."""
        for place, run in enumerate(runs):
            traces = (t for own in run.cells.values() for c in own.values() for t in c.traces)
            holders = {self._first_held.setdefault(trace, place) for trace in traces}
            self.sources.append(sorted(holders - {place}))

    @cached_property
    def agents(self) -> dict[str, dict[int, CandidateInfo]]:
        """For each label, the candidate that it named in each run that examined an agent."""
        agents: dict[str, dict[int, CandidateInfo]] = defaultdict(dict)
        for place, run in enumerate(self.runs):
            for candidate in () if run.why_no_evidence else run.manifest.candidates:
                agents[candidate.label][place] = candidate
        every = {place: each for own in agents.values() for place, each in own.items()}
        one_a_run = len(every) == sum(map(len, agents.values()))
        ran_once = all(sum(not self.sources[p] for p in own) <= 1 for own in agents.values())
        # Each label then names a version of one agent. `diff` would pair these runs too.
        if every and one_a_run and ran_once:
            return {list(agents)[-1]: dict(sorted(every.items()))}
        return dict(agents)

    @cached_property
    def noise(self) -> dict[str, Noise]:
        """For each label, the candidate's settings that differ in most runs anyway."""
        return {
            label: Noise.of([each for place, each in own.items() if not self.sources[place]])
            for label, own in self.agents.items()
        }

    @cached_property
    def _identities(self) -> dict[tuple[str, int], str]:
        return {
            (label, place): self.noise[label].identity(candidate)
            for label, own in self.agents.items()
            for place, candidate in own.items()
        }

    @cached_property
    def places(self) -> list[int]:
        """The indexes of the runs that examined an agent, which rehearsals and imports do not."""
        return [place for place, run in enumerate(self.runs) if not run.why_no_evidence]

    @cached_property
    def tracks(self) -> list[Track]:
        """The history of each case and candidate, sorted by state.

        Within a state, the confirmed come first, then the latest, then the most often failed.
        """
        cells: dict[tuple[str, str], dict[int, Cell]] = defaultdict(dict)
        for label, candidates in self.agents.items():
            for place, candidate in candidates.items():
                for case_id, cell in self.runs[place].cells[candidate.label].items():
                    cells[case_id, label][place] = cell
        tracks = [self._track(case_id, label, own) for (case_id, label), own in cells.items()]
        return sorted(
            tracks,
            key=lambda t: (
                STATES.index(t.state),
                not t.is_confirmed,
                -(t.since or 0),
                -t.failed,
                t.case_id,
            ),
        )

    def tracks_in(self, state: State) -> list[Track]:
        """Return the history, for each candidate, of the cases in a state such as "broken".

        If a case's candidates differ, the case has the state that comes first in `STATES`.
        """
        states = {track.case_id: track.state for track in reversed(self.tracks)}
        return [t for t in self.tracks if t.state == state == states[t.case_id]]

    def case_ids(self, state: State) -> list[str]:
        return list(dict.fromkeys(track.case_id for track in self.tracks_in(state)))

    @cached_property
    def usual_selection(self) -> str:
        """The key of the most common way to select cases, with each run weighted by its cases."""
        cases: Counter[str] = Counter()
        for run in self.runs:
            cases[run.selection] += 0 if run.why_no_evidence else run.cases
        return max(cases, key=cases.__getitem__)

    def is_comparable(self, place: int) -> bool:
        """Return whether a run has the usual selection of cases, and is no regrade or copy."""
        selections = [self.runs[p].selection for p in (place, *self.sources[place])]
        return selections[0] == self.usual_selection and selections[0] not in selections[1:]

    def predecessor(self, place: int, label: str, among: Collection[int]) -> int | None:
        """Return the latest run in `among` that shares a case with the run at `place`, or None."""
        own = self.agents[label]

        def cases(run: int) -> KeysView[str]:
            return self.runs[run].cells[own[run].label].keys()

        return max((p for p in among if not cases(p).isdisjoint(cases(place))), default=None)

    def stands_alone(self, place: int, label: str) -> bool:
        """Return whether a candidate has other runs, but none shares a case with this run."""
        others = self.agents[label].keys() - {place}
        return bool(others) and self.predecessor(place, label, others) is None

    def changes_in(self, place: int, label: str) -> list[str]:
        """Return the names of a candidate's settings that changed since its previous run.

        A new version of DSH counts too. Regrades and copies are skipped, and get an empty list.
        """
        for name, own in self.agents.items():
            earlier = [p for p in own if p < place and not self.sources[p]]
            if earlier and place in own and own[place].label == label and not self.sources[place]:
                return self._changes(name, earlier[-1], place)
        return []

    def _changes(self, label: str, before: int, after: int) -> list[str]:
        old, new = (
            {name: self.runs[place].manifest.versions.get(name) for name in _AGENT_VERSIONS}
            for place in (before, after)
        )
        runtime = ["the version of DSH"] if differences(old, new) else []
        own = self.agents[label]
        return [*self.noise[label].changes(own[before], own[after]), *runtime]

    @cached_property
    def _removed(self) -> set[str]:
        """The ids of deleted cases, which a later run would otherwise have selected."""
        last_held = {
            case_id: place
            for place in self.places
            if not self.sources[place]
            for cells in self.runs[place].cells.values()
            for case_id in cells
        }
        overtaken = {
            place
            for place in set(last_held.values())
            for later in self.places
            if later > place and not self.sources[later]
            if self.runs[later].covers(self.runs[place])
        }
        return {case_id for case_id, place in last_held.items() if place in overtaken}

    def _version(self, place: int, cell: Cell) -> _Version:
        """Return what a verdict depends on besides the agent: case, judge and simulator."""
        manifest, case = self.runs[place].manifest, cell.case.fingerprint
        judge = manifest.judge if case in self._judged else None
        return case, judge, manifest.simulator if case in self._simulated else None

    def _track(self, case_id: str, label: str, cells: dict[int, Cell]) -> Track:
        first_held = self._first_held
        # Order by when the agent ran, so that a regrade of an old run does not count as new.
        ran = {p: max(map(first_held.__getitem__, c.traces)) for p, c in cells.items() if c.traces}
        by_age = sorted(ran, key=ran.__getitem__) or list(cells)
        versions = {place: self._version(place, cells[place]) for place in by_age}
        today = versions[by_age[-1]]
        current = {place: cell for place, cell in cells.items() if versions.get(place) == today}
        verdicts = _verdicts(current, self._reviews)
        counts = Counter((first_held[trace], status) for trace, (status, _) in verdicts.items())
        graded_in = {first_held[trace]: place for trace, (_, place) in verdicts.items()}
        by_run = [
            RunVerdicts(
                run, counts[run, "pass"], counts[run, "fail"], self._identities[label, place]
            )
            for run, place in sorted(graded_in.items())
        ]
        state, streak = trend(by_run)
        if state in ("passing", "failing") and not is_long_streak(streak):
            former = (
                p for p in reversed(by_age) if versions[p] != today and ran[p] <= by_run[0].run
            )
            then = next(filter(None, ({*cells[p].statuses} - {"error"} for p in former)), None)
            if then and then != {status for status, _ in verdicts.values()}:
                state = "changed"
        state = "removed" if case_id in self._removed else state
        since, changes = graded_in[streak[0].run] if state in _STATES_WITH_A_START else None, []
        if since is not None and state != "changed":
            changes = self._changes(label, graded_in[by_run[-len(streak) - 1].run], since)
        return Track(
            case_id,
            label,
            cells[by_age[-1]].case,
            cells,
            {place for _, place in verdicts.values()},
            state,
            sum(run.passed for run in by_run),
            sum(run.failed for run in by_run),
            trials_in(streak),
            since,
            graded_in[by_run[-1].run] if by_run else None,
            changes,
        )


def _verdicts(
    cells: dict[int, Cell], reviews: Mapping[str, Status | None]
) -> dict[str, tuple[Status, int]]:
    """Return the latest verdict of each of a case's trials, and the first run that gave it.

    The keys are trace ids, and errors are skipped. A trial that was replayed unchanged counts only
    if its status has changed. It has not changed if the trial merely lacks the review of its
    recording.
    """
    verdicts: dict[str, tuple[Status, int]] = {}
    latest: dict[str, Status] = {}
    by_machine: dict[str, Status] = {}
    for place, cell in cells.items():
        reviewed = dict(cell.reviewed)
        for trace, sample, shown in zip(cell.traces, cell.samples, cell.statuses, strict=True):
            machine, review = reviewed.get(trace, shown), reviews.get(trace)
            if (status := review or machine) == "error":
                continue
            if trace in verdicts:
                is_new = status != verdicts[trace][0]
            else:
                is_new = status != latest.get(sample)
                is_new &= bool(review) or machine != by_machine.get(sample)
            by_machine[sample] = machine
            if is_new:
                verdicts[trace], latest[sample] = (status, place), status
    return verdicts
