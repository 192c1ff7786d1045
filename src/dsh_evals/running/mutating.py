"""Implements `rehearse --mutate`: runs the mutants of each reference, and finds the survivors.

Their trials lie in `mutants/`, as a run folder of its own, and count in no pass rate.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from dsh_assertions.trace import Record
from dsh_dataset_loader import Case, Reply
from dsh_dataset_loader.assertion_types import COMPARING

from ..analysis.findings import Findings
from ..errors import Exit, RefusalError
from ..grading.grader import Grader
from ..grading.trial_evidence import status_so_far
from ..rehearsal.end_state import EndState, ReferenceState, end_state
from ..rehearsal.mutants import MOST_MUTANTS, Mutant, Mutator
from ..rehearsal.proof import REFERENCE, MutantCounts, Proof, Survivor, judged_types
from ..store import RunFolder, TrialKey, TrialRecord, TrialResult
from ..store.folder import save_grades
from ..text import plural, say, short_path
from .runner import OpenRun
from .schedule import FollowUpRounds, PlannedTrial, Schedule

_FOLDER = "mutants"
_SCRIPTS = "scripts.json"
_SIDE_EFFECTS = ("dsh.health.", "dsh.limits.")
"""The causes that show a script that broke, and nothing about the case's assertions."""


class StoredMutant(Survivor):
    path: str | None = None
    """The file that it spoils."""


class CaseMutants(Record):
    """Holds the mutants of one case, as they are stored in `scripts.json`."""

    mutants: list[StoredMutant]
    left_out: int = 0


_BY_CASE = TypeAdapter(dict[str, CaseMutants])


def save_mutants(run: RunFolder, by_case: Mapping[str, CaseMutants]) -> RunFolder:
    """Create a run's `mutants/` folder with a manifest and the mutants' scripts, and return it."""
    names = {id: [each.name for each in own.mutants] for id, own in by_case.items()}
    cases = [
        case.model_copy(update={"candidates": [*names[case.id], REFERENCE]})
        for case in run.manifest.cases
        if names.get(case.id)
    ]
    labels = dict.fromkeys([REFERENCE, *(name for own in names.values() for name in own)])
    candidates = [run.manifest.candidates[0].model_copy(update={"label": n}) for n in labels]
    manifest = run.manifest.successor(cases=cases, candidates=candidates)
    folder = RunFolder(run.path / _FOLDER, manifest)
    folder.save_manifest(manifest)
    folder.write(_SCRIPTS, _BY_CASE.dump_json(dict(by_case)).decode())
    return folder


def open_mutants(run: RunFolder) -> tuple[RunFolder, dict[str, CaseMutants]] | None:
    """Return the folder and the scripts of a run's mutants, or None if it was not mutated."""
    if not (file := run.path / _FOLDER / _SCRIPTS).exists():
        return None
    try:
        return RunFolder.open(file.parent), _BY_CASE.validate_json(file.read_bytes())
    except (OSError, ValueError):
        raise RefusalError(f"{short_path(file)} is damaged; run `rehearse` again") from None


class MutantRounds:
    """Runs the mutants, runs again those whose scripts broke, and then each reference once more."""

    def __init__(
        self,
        run: OpenRun,
        cases: Sequence[Case],
        trial_of: Callable[[Case, str, Sequence[Reply]], PlannedTrial],
    ) -> None:
        """Make the mutants of each case whose reference passed, and store their scripts.

        `trial_of` plans the trial in which an agent of some name plays a script.
        """
        self._run, self._trial_of = run, trial_of
        self._cases = {case.id: case for case in cases}
        self._mutators: dict[str, Mutator] = {}
        self._mutants: dict[str, dict[str, Mutant]] = {}
        self._left_out: dict[str, int] = {}
        for case in cases:
            record = run.folder.record(TrialKey(case.id, REFERENCE, 0))
            attempt = record and record.attempt
            if attempt and attempt.trace and status_so_far(case, attempt)[0] == "pass":
                self._mutators[case.id] = mutator = Mutator(case, attempt.trace, attempt)
                mutants, self._left_out[case.id] = mutator.mutants()
                self._mutants[case.id] = {mutant.name: mutant for mutant in mutants}
        self._folder = self._save()
        self._last = [(id, m) for id, own in self._mutants.items() for m in own.values()]

    def run(self, jobs: int, before_trial: Callable[[int, PlannedTrial], None]) -> None:
        if self._last and not self._run.stop.is_set():
            mutants = plural(len(self._last), "mutant")
            say(f"Trying {mutants}. Some may run again, and then each reference runs once more.")
            trials = self._trials()
            rounds, keys = FollowUpRounds(self._next_round, trials), {t.key for t in trials}
            schedule = Schedule(trials, jobs, known_errors=keys, follow_ups=rounds)
            replace(self._run, folder=self._folder).run_trials(schedule, before_trial)

    def _trials(self) -> list[PlannedTrial]:
        return [
            self._trial_of(self._cases[id], mutant.name, self._mutators[id].replies(mutant))
            for id, mutant in self._last
        ]

    def _next_round(self) -> list[PlannedTrial]:
        if not self._last:
            return []
        self._last = list(self._repaired())
        for id, mutant in self._last:
            self._mutants[id][mutant.name] = mutant
            self._folder.supersede(TrialKey(id, mutant.name, 0))
        self._save()
        mutated = [self._cases[id] for id, own in self._mutants.items() if own]
        return self._trials() or [self._trial_of(c, REFERENCE, c.reference or []) for c in mutated]

    def _repaired(self) -> Iterator[tuple[str, Mutant]]:
        for id, mutant in self._last:
            record = self._folder.record(TrialKey(id, mutant.name, 0))
            if record and (repaired := self._mutators[id].repaired(mutant, record.attempt)):
                yield id, repaired

    def _save(self) -> RunFolder:
        mask = self._run.lab.masker().verbatim

        def stored(id: str, mutant: Mutant) -> StoredMutant:
            script, description = mask(self._mutators[id].script(mutant)), mask(str(mutant))
            return StoredMutant(
                name=mutant.name, description=description, script=script, path=mutant.path
            )

        by_case = {
            id: CaseMutants(
                mutants=[stored(id, mutant) for mutant in own.values()], left_out=self._left_out[id]
            )
            for id, own in self._mutants.items()
        }
        return save_mutants(self._run.folder, by_case)


@dataclass
class _Trial:
    """Holds a mutant that counts for a proof, with its end state and its grade."""

    mutant: StoredMutant
    state: EndState
    result: TrialResult


def add_mutants(findings: Findings, run: RunFolder, grader: Grader, stop: threading.Event) -> None:
    """Grade the run's mutants, if it has any, and add the outcome to the proofs in `findings`.

    It saves the mutants' grades and adds notes. It marks the findings as incomplete if mutants did
    not run or too many ended in error.
    """
    if (stored := open_mutants(run)) is None:
        return
    folder, by_case = stored
    judging = replace(grader, manifest=folder.manifest, log=None, recordings=None)
    # The judge is asked only about the mutants that count and that no other assertion stops.
    unjudged = replace(judging, manifest=folder.manifest.model_copy(update={"judge": None}))
    grades = {result.key: result for result in unjudged.grade_run(folder, {}, stop)}
    passed = {
        r.case_id for r in findings.results if r.candidate == REFERENCE and r.status == "pass"
    }

    def judge(record: TrialRecord) -> TrialResult:
        case = grader.cases[record.case_id]
        if grades[record.key].status == "pass" and folder.manifest.judge and judged_types(case):
            ((_, grades[record.key]),) = judging.graded([record], {}, stop)
        return grades[record.key]

    errors = 0
    for proof in findings.proofs:
        if proof.case_id in passed:
            case, own = grader.cases[proof.case_id], by_case.get(proof.case_id)
            trials = _counted(proof, own, run, folder, judge)
            _conclude(proof, case, trials or [], has_judge=folder.manifest.judge is not None)
            errors += sum(trial.result.status == "error" for trial in trials or [])
            if trials is None:
                proof.add_reasons("unproven", ["its mutants did not all run; rehearse it again"])
                findings.cut_short = findings.cut_short or Exit.INCOMPLETE
    if errors and errors + findings.errors > findings.max_errors:
        findings.cut_short = findings.cut_short or Exit.INCOMPLETE
    save_grades(folder, grades.values())
    findings.notes += _notes([proof for proof in findings.proofs if proof.mutants])


def _counted(
    proof: Proof,
    own: CaseMutants | None,
    run: RunFolder,
    folder: RunFolder,
    judge: Callable[[TrialRecord], TrialResult],
) -> list[_Trial] | None:
    """Grade and return a case's mutants whose end state differs from the reference's.

    It also counts the other mutants in `proof.mutants`. Returns None if a trial is missing, or if
    the reference's second trial ended in error.
    """
    if own is None:
        return None
    if not own.mutants:
        proof.mutants = MutantCounts()
        return []
    records = {record.candidate: record for record in folder.records([proof.case_id])}
    first, second = run.record(TrialKey(proof.case_id, REFERENCE, 0)), records.pop(REFERENCE, None)
    if not (first and second) or second.attempt.error or len(records) < len(own.mutants):
        return None
    reference, trials = ReferenceState(first.attempt, second.attempt), []
    proof.mutants = counts = MutantCounts(left_out=own.left_out)
    for mutant in own.mutants:
        record = records[mutant.name]
        state = end_state(record.attempt)
        if mutant.path and mutant.path not in reference.paths:  # Its name is new in each trial.
            counts.left_out += 1
        elif reference.is_met_by(state) and not record.attempt.error:
            counts.same_as_reference += 1
        else:
            trials.append(_Trial(mutant, state, judge(record)))
    return trials


def _conclude(proof: Proof, case: Case, trials: Sequence[_Trial], *, has_judge: bool) -> None:
    """Count in a case's proof how many mutants were stopped, passed or stayed undecided.

    An undecided mutant is a reason to call the case unproven. One that passed is listed as a
    survivor and makes the case broken, unless the case allows it. Of several survivors with the
    same files and answer, only the first is listed.
    """
    counts = proof.mutants or MutantCounts()
    unasked = {leaf.type for leaf in case.leaves() if leaf.needs_model and leaf.type in COMPARING}
    unasked |= set() if has_judge else judged_types(case)
    listed = [trial.state for trial in trials if trial.mutant.name in case.rehearse.allow]
    doubts, for_judge = [], []
    for trial in trials:
        name, result = trial.mutant.name, trial.result
        if result.status == "fail" and not all(c.startswith(_SIDE_EFFECTS) for c in result.causes):
            counts.stopped += 1
            proof.note_that_it_can_fail()
        elif result.status != "pass":
            counts.undecided += 1
            ending = "ends in error" if result.status == "error" else "fails only by a side effect"
            doubts.append(f"the mutant {name} {ending}: {result.reasons[0]}")
        elif unasked:
            counts.undecided += 1
            for_judge += [] if name in case.rehearse.allow else [name]
        else:
            counts.passed += 1
            if trial.state not in listed:
                listed.append(trial.state)
                proof.survivors.append(Survivor(**trial.mutant.model_dump(exclude={"path"})))
    if for_judge:
        doubts.append(f"only {', '.join(sorted(unasked))} could stop {', '.join(for_judge)}")
    proof.add_reasons("unproven", doubts)
    proof.add_reasons(
        "broken", [f"the mutant {s.name} passes it: it {s.description}" for s in proof.survivors]
    )


def _notes(proofs: Sequence[Proof]) -> Iterator[str]:
    counts = {proof.case_id: proof.mutants for proof in proofs if proof.mutants}
    if cut := [f"{id} ({each.left_out:,})" for id, each in counts.items() if each.left_out]:
        yield (
            f"A case gets at most {MOST_MUTANTS} mutants, and none for a file whose name is new in "
            "each trial or cannot be written in a case. "
            f"Mutants were left out in: {', '.join(cut)}."
        )
    if untested := [id for id, each in counts.items() if not each.counted]:
        yield (
            "No mutant ended with other files or another answer than the reference, so only "
            f"counterexamples can test: {', '.join(untested)}."
        )
