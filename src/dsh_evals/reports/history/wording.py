"""Describes the runs and cases of a history in words, for all outputs of `history`.

The runs are numbered from 1, to match the grid's columns with the table of runs. Those numbers
shift when old runs are dropped, so a sentence names a run by its label or its date.
"""

from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...analysis.gates import repeat_words
from ...analysis.history.past_run import Cell
from ...analysis.history.spending import MEASURES, Measure, PerTrial, per_trial
from ...analysis.history.tracks import CONVINCING_TRIALS, History, State, Track
from ...analysis.tally import grouped
from ...text import command_line, plural
from ..wording import listed

MEANINGS: dict[State, str] = {
    "broken": "used to pass, but no longer",
    "flaky": "sometimes passes and sometimes fails",
    "fixed": "used to fail, but no longer",
    "changed": "got another verdict after the case, its judge or its simulated user was changed",
    "failing": "fails in every run, or has for a long time",
    "passing": "passes in every run, or has for a long time",
    "unknown": "has no verdict in any run",
    "removed": "is no longer among the cases",
}
NOTABLE_STATES: tuple[State, ...] = ("broken", "flaky", "fixed", "changed")

MARKS = {
    "pass": ("✓", "passed"),
    "fail": ("✕", "failed"),
    "mixed": ("~", "some passed, some failed"),
    "error": ("!", "only errors, so no verdict"),
    "missing": ("–", "never ran"),
}

PER_TRIAL = (
    "Tokens and cost per trial are scaled to one set of cases, so adding or leaving out a case "
    "does not move them."
)
NOT_COUNTED = (
    "does not count here, because an earlier run has the same trial, or the case or its judge "
    "has changed since"
)
REVIEWED = "a person reviewed a trial, and the mark follows the review"
UNCONFIRMED = f"fewer than {CONVINCING_TRIALS} trials show it, so it may be chance"

_MOST_TO_REPEAT = 20


class Finding(NamedTuple):
    """Lists the cases that have the same state, and are all confirmed or all unconfirmed."""

    state: State
    is_confirmed: bool
    tracks: list[Track]
    commands: list[str]
    """The commands that would confirm them."""

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(track.case_id for track in self.tracks))

    @property
    def name(self) -> str:
        return state_name(self.tracks[0])

    @property
    def meaning(self) -> str:
        return MEANINGS[self.state] + ("" if self.is_confirmed else f"; {UNCONFIRMED}")


def findings_of(history: History) -> list[Finding]:
    """Group the broken, flaky, fixed and changed cases by state, and by whether it is confirmed.

    An unconfirmed group also has the commands that would confirm it.
    """
    found = []
    for state in NOTABLE_STATES:
        tracks = history.tracks_in(state)
        confirmed = [track for track in tracks if track.is_confirmed]
        known = {track.case_id for track in confirmed}
        doubted = [track for track in tracks if track.case_id not in known]
        found.append(Finding(state, True, confirmed, []))
        found.append(Finding(state, False, doubted, _confirming_commands(history, doubted)))
    return [finding for finding in found if finding.tracks]


def state_name(track: Track) -> str:
    return track.state if track.is_confirmed else f"unconfirmed: maybe {track.state}"


def run_name(history: History, place: int) -> str:
    """Return a run's label, or its date, or both if other runs have the same label."""
    run = history.runs[place]
    label = run.manifest.label
    others = [each for each in history.runs if each is not run and each.manifest.label == label]
    if label and not others:
        return label
    for form in ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"):
        date = run.created.strftime(form)
        if all(each.created.strftime(form) != date for each in others):
            break
    return f"{label} of {date}" if label else date


def mark_of(cell: Cell) -> str:
    """Sum up the trials of one case in one run as "pass", "fail", "mixed", "error" or "missing"."""
    verdicts = {*cell.statuses} - {"error"}
    if len(verdicts) > 1:
        return "mixed"
    return verdicts.pop() if verdicts else "error" if cell.statuses else "missing"


def state_note(track: Track, history: History) -> str:
    """Return a short note on a case's state, such as since which run it is broken."""
    parts = []
    if track.since is not None:
        when = f", when {listed(track.changes)} changed" if track.changes else ""
        parts.append(f"since {run_name(history, track.since)}{when}")
    elif track.state == "flaky":
        parts.append(f"{track.failed:,} of {plural(track.passed + track.failed, 'trial')} failed")
    if not track.is_confirmed:
        parts.append(f"only {plural(track.streak, 'trial')} so far")
    if track.last is not None and track.state in NOTABLE_STATES:
        last = max([track.last, *(p for p in track.cells if _is_replayed(track, p))])
        later = (place for place in history.places if place > last)
        if any(history.is_comparable(p) and last not in history.sources[p] for p in later):
            parts.append(f"no verdict after {run_name(history, last)}")
    return "; ".join(parts)


def _is_replayed(track: Track, place: int) -> bool:
    """Return whether a run repeated a verdict on the case by replaying it."""
    return is_not_counted(track, place) and track.cells[place].samples != track.cells[place].traces


def remarks(history: History, place: int, label: str) -> list[str]:
    """Return the notes on a run and candidate for the history's table of runs.

    They say why its pass rate may not be comparable with others, and which settings changed.
    """
    run, found = history.runs[place], []
    if run.why_no_evidence:
        found.append(f"{run.why_no_evidence}, so not in the grid")
    if sources := history.sources[place]:
        found.append(f"holds trials of {listed([run_name(history, p) for p in sources])} again")
    cells = run.cells[label].values()
    if same := sum(a != b for c in cells for a, b in zip(c.traces, c.samples, strict=True)):
        found.append(f"{plural(same, 'trial')} replayed to the end")
    if reviews := sum(len(cell.reviewed) for cell in cells):
        found.append(f"{plural(reviews, 'trial')} reviewed by a person")
    if shard := run.manifest.request.shard:
        found.append(f"shard {shard[0]}/{shard[1]}")
    elif run.selection != history.usual_selection and not run.why_no_evidence:
        found.append("other cases were selected than in most runs")
    elif _shares_no_case(history, place, label):
        found.append("no case in common with earlier runs")
    if not_run := run.scores[label].not_run:
        found.append(f"{plural(not_run, 'trial')} never ran")
    if changes := history.changes_in(place, label):
        found.append(f"{listed(changes)} changed")
    return found


def _shares_no_case(history: History, place: int, label: str) -> bool:
    """Return whether a run has none of the cases of the runs before it."""
    return any(
        history.predecessor(place, name, earlier) is None
        for name, own in history.agents.items()
        if place in own and own[place].label == label
        if (earlier := [each for each in own if each < place])
    )


def _confirming_commands(history: History, tracks: list[Track]) -> list[str]:
    """Return the commands that run unconfirmed cases again, with their latest runs' settings."""
    requests = ((history.runs[track.last or 0].manifest.request, track) for track in tracks)
    alike = grouped((tuple(repeat_words(r, CONVINCING_TRIALS)), track) for r, track in requests)
    commands = []
    for words, members in alike.items():
        cases = dict.fromkeys(track.case_id for track in members)
        chosen: list[str | Path] = [word for case in cases for word in ("--case", case)]
        newest = max(track.last or 0 for track in members)
        if len(cases) > _MOST_TO_REPEAT and members[0].state == "broken":
            chosen = ["--failed", history.runs[newest].path]
        elif len(cases) > _MOST_TO_REPEAT:
            domains = dict.fromkeys(track.case.domain for track in members)
            chosen = [word for domain in domains for word in ("--domain", domain)]
        if history.folder:
            name = f"{history.runs[newest].path.name}-confirm-{members[0].state}"
            places = (history.folder / f"{name}-{number}" for number in count(1))
            chosen += ["--out", next(place for place in places if not place.exists())]
        commands.append(command_line(*words, *chosen))
    return commands


def noise_sentence(history: History) -> str:
    """Return a sentence on the settings that differ in every run, or an empty string if none do."""
    names = {name for noise in history.noise.values() for name in noise.settings}
    why = "Different in every run, and so not named as a cause"
    return f"{why}: {listed(sorted(names))}." if names else ""


def spending_of(history: History) -> dict[Measure, PerTrial]:
    return {measure: per_trial(history, measure) for measure in MEASURES}


def is_not_counted(track: Track, place: int) -> bool:
    """Return whether a run has a verdict on the case that does not count towards its state."""
    has_verdict = place in track.cells and mark_of(track.cells[place]) not in ("error", "missing")
    return has_verdict and place not in track.counted
