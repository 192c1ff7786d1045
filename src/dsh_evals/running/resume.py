"""Picks up a stored run where it stopped."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from ..analysis.comparison import changed_candidate
from ..config.options import Options, spelled
from ..config.project import Project
from ..errors import RefusalError
from ..grading.grader import Grader
from ..grading.promptfoo.cli import GradingError
from ..store import CandidateInfo, Manifest, RunFolder, TrialKey, TrialRecord, TrialResult
from ..store.extra_trials import extra_trials
from ..store.folder import DamagedError
from ..text import say, short_path, warn
from .schedule import PlannedTrial

SELECTION = {"domain", "case", "category", "shard", "sample"}


@dataclass
class Done:
    """What a run already holds."""

    trials: set[TrialKey] = field(default_factory=set)
    errors: set[TrialKey] = field(default_factory=set)
    grades: dict[str, TrialResult] = field(default_factory=dict)
    cost: float = 0

    @property
    def known_errors(self) -> set[TrialKey]:
        """Beside trials that went well, these errors are no sign of a wrong key."""
        return self.errors if self.trials else set()

    def remaining(self, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """Errors go last, so that a few that persist do not stop the run before the rest."""
        left = [trial for trial in trials if trial.key not in self.trials]
        return sorted(left, key=lambda trial: trial.key in self.errors)


def same_request(run: RunFolder, project: Project, options: Options) -> Options:
    """The flags that the run was started with, and those given now that do not change it."""
    request, root = run.manifest.request, project.root
    if run.manifest.rehearsal:
        raise RefusalError(f"{short_path(run.path)} is a rehearsal; run `rehearse` again")
    if request.task == "import":
        raise RefusalError(f"{short_path(run.path)} is an import; run `import` again")
    if options.out not in (None, run.path):
        raise RefusalError("--resume writes into the run's own folder; drop --out")
    stored = request.model_dump(include=SELECTION)
    stored["failed"] = request.failed and root / request.failed
    for name, value in stored.items():
        if name in options.model_fields_set and getattr(options, name) != value:
            raise RefusalError(f"--resume keeps the run's own selection; drop {spelled(name)}")
    if (options.repeat or request.repeat) < request.repeat:
        raise RefusalError(f"the run has --repeat {request.repeat}, which can only be raised")
    movable = {
        "datasets": options.datasets or root / request.datasets,
        "candidate": options.candidate or [root / file for file in request.candidate],
        "repeat": options.repeat or request.repeat,
        "settle": options.settle or request.settle,
    }
    return options.model_copy(update=stored | movable)


def same_candidates(run: RunFolder, now: Sequence[CandidateInfo]) -> list[CandidateInfo]:
    """Today's candidates, as far as the run recorded them. Refuses one that has changed."""
    old, remedy = {c.label: c for c in run.manifest.candidates}, "put it back, or start a new run"
    if old.keys() != (labels := dict.fromkeys(c.label for c in now)).keys():
        raise RefusalError(
            f"the run's candidates are {', '.join(old)}, not {', '.join(labels)}; {remedy}"
        )
    if run.manifest.suspects and now[0].label != (first := next(iter(old))):
        raise RefusalError(f"--settle has held the others against {first}; name it first again")
    for candidate in now:
        then = old[candidate.label]
        if known := changed_candidate(then, candidate):
            raise RefusalError(f"candidate {then.label} has changed ({', '.join(known)}); {remedy}")
    recorded = ("fingerprint", "settings", "settings_version")
    return [c.model_copy(update={n: getattr(old[c.label], n) for n in recorded}) for c in now]


def require_same_simulator(run: RunFolder, now: Manifest) -> None:
    """Unlike a judge, it had a part in the stored trials."""
    then = run.manifest.simulator
    if then and now.simulator and then != now.simulator:
        raise RefusalError(
            f"the run's user was played by {then}, not {now.simulator}; "
            "put SIMULATOR_MODEL_NAME back, or start a new run"
        )


def continued(before: Manifest, now: Manifest) -> Manifest:
    """Today's manifest as that of the same run. A case that has changed is no longer a suspect."""
    old, new = ({case.id: case.fingerprint for case in each.cases} for each in (before, now))
    suspects = [s for s in before.suspects if old[s.case_id] == new.get(s.case_id)]
    return now.model_copy(update={"id": before.id, "created": before.created, "suspects": suspects})


def take_over(run: RunFolder, now: Manifest, grader: Grader, stop: threading.Event) -> Done:
    """Bring the locked run's manifest up to date, and see what is left to do."""
    new_judge = _has_new_judge(run.manifest, now)
    if new_judge:
        say("The judge has changed, so every trial is graded again.")
    grades: dict[str, TrialResult] = {}
    for folder in (run, extra_trials(run)):
        if new_judge:
            folder.discard_grades()
        try:
            grades |= folder.grades()
        except DamagedError:
            where = short_path(folder.path)
            warn(f"Warning: the results of {where} are damaged; grading its trials again.")
            folder.discard_grades()
    run.save_manifest(continued(run.manifest, now))

    def grade(record: TrialRecord) -> TrialResult | None:
        with suppress(GradingError):
            return grader.grade_row([record], {}, stop)[0]
        return None

    return _survey(run, grades, grade)


def look_over(run: RunFolder, now: Manifest) -> Done:
    """What `take_over` would find, without writing or grading: ungraded doubts count as errors."""
    grades: dict[str, TrialResult] = {}
    for folder in () if _has_new_judge(run.manifest, now) else (run, extra_trials(run)):
        with suppress(DamagedError):
            grades |= folder.grades()
    return _survey(RunFolder(run.path, continued(run.manifest, now)), grades, lambda _: None)


def _has_new_judge(before: Manifest, now: Manifest) -> bool:
    return bool(now.judge and before.judge and now.judge != before.judge)


def _survey(
    run: RunFolder,
    grades: Mapping[str, TrialResult],
    grade_now: Callable[[TrialRecord], TrialResult | None],
) -> Done:
    done = Done()
    for record in chain(run.records(), extra_trials(run).records()):
        done.cost += record.cost or 0
        grade, in_doubt = grades.get(record.trace_id), _only_a_new_try_could_pass(record)
        if in_doubt and (grade is None or grade.awaits_grade):
            # It may have failed all the same, and a fail gets no second chance.
            grade = grade_now(record)
        if grade and grade.status != "error":
            done.grades[record.trace_id] = grade
        again = in_doubt and record.trace_id not in done.grades
        (done.errors if again else done.trials).add(record.key)
    return done


def _only_a_new_try_could_pass(record: TrialRecord) -> bool:
    attempt = record.attempt
    rules = [*attempt.guards, *(rule for verdict in attempt.verdicts for rule in verdict.rules)]
    return bool(attempt.error) or any(rule.passed is None for rule in rules)
