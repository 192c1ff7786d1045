"""Defines the tasks. `namespace` is for a project's own tasks.py, and `program` is `dsh-evals`.

Each task imports its own work, so that a light one such as `domains` stays quick.
"""

import atexit
import gc
import inspect
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from itertools import pairwise
from typing import Any, get_origin

import invoke

from .config.options import Options, spelled
from .config.review_options import ReviewOptions
from .config.task_list import TASKS, example_of, overview
from .errors import Exit, RefusalError, refusing
from .text import command_line, plural, say, short_path, warn

__all__ = ["namespace", "program"]

_CLI_MODULES = {
    **dict.fromkeys(["diff", "export", "history", "show"], "stored"),
    **{task: task for task in ("doctor", "init", "report", "review")},
}


def options_of(task: str) -> type[Options]:
    """Return the `Options` class that declares a task's flags."""
    return ReviewOptions if task == "review" else Options


def _task(name: str) -> "invoke.Task[Any]":
    """Make an invoke task, with the flags that `Options` lists for it.

    invoke gets every value as text, so that a bad value gives our exit 2 and not a traceback.
    """

    def run(context: invoke.Context, **given: Any) -> None:
        if code := _exit_code(name, given):
            raise invoke.Exit(code=int(code))

    options = options_of(name)
    fields = {flag: options.model_fields[flag] for flag in options.flags_of(name)}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(flag, kind, default=False if field.annotation is bool else None)
        for flag, field in fields.items()
    ]
    run.__doc__ = f"{TASKS[name].summary}\n\nExample: {example_of(name)}"
    run.__signature__ = inspect.Signature([inspect.Parameter("context", kind), *parameters])  # type: ignore[attr-defined]
    return invoke.Task(
        run,
        name=name,
        iterable=[flag for flag, field in fields.items() if get_origin(field.annotation) is list],
        help={flag: field.description for flag, field in fields.items()},
        auto_shortflags=False,
    )


def _exit_code(task: str, given: dict[str, Any]) -> Exit:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # Looking for cycles among modules and results takes a tenth of the start, and of the exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Until a run takes over the signals, SIGTERM unwinds like Ctrl-C, which cleans up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with refusing():
            _clean_up_killed_runs()
            return _perform(task, options_of(task).parse(task, given))
    except KeyboardInterrupt:
        warn("Interrupted.")
        return Exit.INTERRUPTED
    except RefusalError as error:
        warn(str(error))
        return Exit.REFUSED
    except Exception as error:
        # Python's own exit code, 1, would read as "a trial failed".
        warn(str(error) if isinstance(error, OSError) else traceback.format_exc())
        return Exit.INCOMPLETE


def _clean_up_killed_runs() -> None:
    """Remove the processes, containers and files that a killed run left."""
    from dsh_provider.cache import lab_folders

    if lab_folders():
        from dsh_provider.lab import clean_up_killed_labs

        clean_up_killed_labs()


def _perform(task: str, options: Options) -> Exit:
    """Call the function that implements a task, and return its exit code."""
    if task == "domains":
        return _domains(options)
    if module := _CLI_MODULES.get(task):
        return Exit(getattr(import_module(f"dsh_evals.cli.{module}"), task)(options))
    return _run_pipeline(task, options)


def _run_pipeline(task: str, options: Options) -> Exit:
    """Run a task that makes a run, and show its progress."""
    from .cli.progress import Progress
    from .config.project import Project
    from .running.pipeline import run_pipeline

    project = Project.find()
    if (bare := _bare_words(task)) and "domain" in Options.flags_of(task):
        # invoke reads `e2e smoke` as two tasks, and the first would pay for every domain.
        names = {"smoke", *(each.name for each in project.with_datasets(options.datasets).domains)}
        for word in (word for word in bare if word in names):
            raise RefusalError(f"to run one domain, write: {command_line(task, '--domain', word)}")
    return Exit(run_pipeline(task, project, options, Progress).exit_code)


def _bare_words(task: str) -> list[str]:
    """Return the command line's words after the task, without flags and their values."""
    switches = [spelled(n) for n, field in Options.model_fields.items() if field.annotation is bool]
    words = sys.argv[sys.argv.index(task) :] if task in sys.argv else []
    return [
        word
        for previous, word in pairwise(words)
        if not word.startswith("-")
        and not (previous.startswith("--") and "=" not in previous and previous not in switches)
    ]


def _domains(options: Options) -> Exit:
    from .config.project import Project, warn_about

    project = Project.find().with_datasets(options.datasets)
    if not project.domains:
        raise RefusalError(f"{short_path(project.datasets)} holds no domain; add <name>.yaml to it")
    warn_about(project.all_cases)
    say("Dataset domains:")
    for domain in project.domains:
        say(f"- {domain.name} ({plural(len(domain.files), 'YAML file')})")
        say(f"  {plural(len(domain.cases), 'case')}")
        for task in domain.skipped:
            say(f"  Skipped {task.id}: {task.reason}.")
    return Exit.PASSED


class _Program(invoke.Program):
    """Implements the `dsh-evals` command as invoke's program, with our help and exit codes.

    A usage error exits with 2. invoke's own code, 1, would read as "a trial failed".
    """

    def print_help(self) -> None:
        say(overview())

    def parse_core(self, argv: list[str] | None) -> None:
        with _refusing_usage_errors():
            super().parse_core(argv)

    def parse_cleanup(self) -> None:
        with _refusing_usage_errors():
            super().parse_cleanup()


def _misplaced_flag(error: Exception) -> str | None:
    """Return a message for a flag that only other tasks take, or None for any other error."""
    for word in str(error).split("'")[1:2]:
        flag = word.partition("=")[0]
        takers = [task for task in TASKS if flag in map(spelled, options_of(task).flags_of(task))]
        if takers and str(error).startswith("No idea"):
            return f"{flag} works only after these tasks: {', '.join(takers)}."
    return None


@contextmanager
def _refusing_usage_errors() -> Iterator[None]:
    try:
        yield
    except (invoke.ParseError, ValueError) as error:
        message = (
            f"{_misplaced_flag(error) or error}\n--help lists the tasks, and TASK --help its flags."
        )
        raise invoke.Exit(message, int(Exit.REFUSED)) from None
    except invoke.Exit as ending:  # With no code, it follows --help or --version.
        raise invoke.Exit(ending.message, ending.code and int(Exit.REFUSED)) from None


# `invoke` loads this module before it reads the tasks' flags, and has no hook for their errors.
invoke.Program.parse_tasks = _refusing_usage_errors()(invoke.Program.parse_tasks)  # type: ignore[method-assign]

namespace = invoke.Collection(*map(_task, TASKS))
program = _Program(
    version=version("dsh-evals"), namespace=namespace, name="dsh-evals", binary="dsh-evals"
)
