"""`e2e`, `e2e:compare`, `rehearse`, `regrade` and `merge`: the pipeline, with progress shown."""

import sys
from itertools import pairwise

from ..config.options import Options, spelled
from ..config.project import Project
from ..errors import Exit, RefusalError
from ..running.pipeline import run_pipeline
from ..text import command_line
from .progress import Progress


def run_task(task: str, options: Options) -> Exit:
    project = Project.find()
    _refuse_a_bare_domain(task, project.with_datasets(options.datasets))
    return Exit(run_pipeline(task, project, options, Progress).exit_code)


def _refuse_a_bare_domain(task: str, project: Project) -> None:
    """invoke reads `e2e smoke` as two tasks, and the first would pay for every domain."""
    switches = [spelled(n) for n, field in Options.model_fields.items() if field.annotation is bool]
    words = sys.argv[sys.argv.index(task) :] if task in sys.argv else []
    bare = [
        word
        for previous, word in pairwise(words)
        if not word.startswith("-")
        and not (previous.startswith("--") and "=" not in previous and previous not in switches)
    ]
    if bare and "domain" in Options.flags_of(task):
        names = {"smoke", *(domain.name for domain in project.load())}
        for word in (word for word in bare if word in names):
            raise RefusalError(f"to run one domain, write: {command_line(task, '--domain', word)}")
