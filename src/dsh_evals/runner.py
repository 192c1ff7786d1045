"""Runs trials on slots and stores each the moment it ends."""

from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from dsh_provider import Lab, Slot, StoppedError

from .progress import Progress
from .schedule import Schedule, Trial
from .store import RunFolder, TrialRecord

_POLL = 0.2


def run_trials(
    schedule: Schedule,
    lab: Lab,
    run: RunFolder,
    progress: Progress,
    before: Callable[[int, Trial], None] = lambda slot, trial: None,
) -> None:
    def work(number: int) -> None:
        warm: Hashable = None
        with Slot(lab, number) as slot:
            while not lab.stopping.is_set() and (trial := schedule.take(warm)):
                before(number, trial)
                progress.started(number, trial.key)
                try:
                    record = _record(trial, slot)
                    run.save(record)
                except StoppedError:
                    return
                except OSError as error:
                    schedule.stop(f"a trial could not be stored: {error}")
                    return
                schedule.finish(trial, record)
                progress.finished(number, record)
                warm = trial.runtime

    if not schedule.slots:
        return
    with ThreadPoolExecutor(schedule.slots, "slot") as pool:
        workers = [pool.submit(work, number) for number in range(schedule.slots)]
        # Polling, because only a main thread that runs can take a signal.
        while (state := wait(workers, _POLL, FIRST_EXCEPTION)).not_done:
            if lab.stopping.is_set() or any(worker.exception() for worker in state.done):
                schedule.stop("the run was interrupted")
                wait(state.not_done, _POLL)
    for worker in workers:
        worker.result()


def _record(trial: Trial, slot: Slot) -> TrialRecord:
    planned = trial.case
    attempt = slot.run(trial.agent, planned.task, planned.checks)
    return TrialRecord(
        case_id=planned.info.id,
        domain=planned.info.domain,
        candidate=trial.label,
        repeat=trial.repeat,
        case_fingerprint=planned.info.fingerprint,
        check_fingerprints=planned.check_fingerprints,
        cost=trial.agent.cost(attempt.trace.usage if attempt.trace else None),
        attempt=attempt,
    )
