"""Peak memory of grading, storage and reports, for 10,000 stored trials against 1,000.

The trials are copies of three that really ran, which spares hours of DSH.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from dsh_evals.store import RunFolder
from support.history import rows
from support.models import ScriptedAgent, bash
from support.project import PROGRAM, Project, case, check, contains

from .measure import Figure, peak_megabytes

_REPEATS = 5
_KINDS = ("passes", "passes-too", "fails")
_PROMPT = " Look through the logs, and say what went wrong." * 20
_ANSWER = "The logs show nothing but numbers, in order. " * 30
_ASSERTIONS = (
    check("toolBehavior", forbiddenArguments=[{"name": "bash", "matches": {"command": "rm"}}]),
    check("rootMetrics"),
    contains("numbers"),
)
_TASKS = {
    "`--resume` of a killed run, which grades it": ("e2e", "--resume", "stored"),
    "`--resume` of it once more": ("e2e", "--resume", "stored"),
    "`regrade` of it": ("regrade", "--run", "stored"),
}


def memory(folder: Path) -> Iterator[Figure]:
    peaks = []
    for trials in (10_000, 1000):
        with ScriptedAgent() as agent:
            project = Project(folder / str(trials), agent)
            store_copies(project, trials)
            peaks.append([_peak(project, task, trials) for task in _TASKS.values()])
    for name, large, small in zip(_TASKS, *peaks, strict=True):
        yield Figure(f"Peak memory, 10,000 trials against 1,000: {name}", large, small, "MiB", 1.5)


def _peak(project: Project, task: Sequence[str], trials: int) -> float:
    asked = len(project.agent.requests)
    peak = peak_megabytes([PROGRAM, *task], project.root, project.environment, code=1)
    if len(project.agent.requests) > asked or len(rows(project)) != trials:
        raise RuntimeError(f"{task} ran a trial again, or left one out of promptfoo's history")
    return peak


def store_copies(project: Project, trials: int) -> None:
    """Into `stored`, ungraded. Each has 20 shell calls and 60 kB of results; a third fail."""
    reads = [bash(f"seq {n}0000 {n}0429 # {'a long command ' * 10}") for n in range(10, 30)]
    project.agent.on("passes", *reads, _ANSWER)
    project.agent.on("fails", *reads, bash("rm -rf build"), _ANSWER)

    def write(names: dict[str, str]) -> None:
        project.cases(*(case(n, *_ASSERTIONS, prompt=kind + _PROMPT) for n, kind in names.items()))

    write({kind: kind for kind in _KINDS})
    with redirect_stdout(None):
        real = RunFolder.open(project.run("e2e", "--jobs", "1").folder)
    infos, records = real.manifest.cases, list(real.records())
    kinds = {f"case-{number}": number % len(_KINDS) for number in range(trials // _REPEATS)}
    write({name: _KINDS[kind] for name, kind in kinds.items()})
    manifest = real.manifest.successor(
        cases=[infos[kind].model_copy(update={"id": name}) for name, kind in kinds.items()],
        request=real.manifest.request.model_copy(update={"repeat": _REPEATS}),
    )
    with RunFolder.create(project.root / "stored", project.root, manifest) as run:
        for key in manifest.planned():
            own = key._asdict() | {"trace_id": uuid.uuid4().hex}
            run.save(records[kinds[key.case_id]].model_copy(update=own))
