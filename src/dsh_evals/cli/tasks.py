"""The tasks. `namespace` is for a project's own tasks.py, and `program` is `dsh-evals`.

Each task imports its own work, so that a light one such as `domains` stays quick.
"""

from importlib.metadata import version

from invoke import Collection, Program

from ..config.options import Options
from ..errors import Exit
from .command import command


@command("domains")
def domains(options: Options) -> Exit:
    """Validate the datasets and list them."""
    from .domains import list_domains

    return list_domains(options)


@command("e2e")
def e2e(options: Options) -> Exit:
    """Examine the agent on one domain, or on all. Calls models."""
    from .run import run_task

    return run_task("e2e", options)


@command("e2e:compare")
def compare(options: Options) -> Exit:
    """Compare low and high reasoning effort, or the candidates named. Calls models."""
    from .run import run_task

    return run_task("e2e:compare", options)


@command("rehearse")
def rehearse(options: Options) -> Exit:
    """Prove the cases: references must pass, and bad agents fail. No model but with --judge."""
    from .run import run_task

    return run_task("rehearse", options)


@command("regrade")
def regrade(options: Options) -> Exit:
    """Grade a stored run with today's assertions, into a new run. Calls only the judge."""
    from .run import run_task

    return run_task("regrade", options)


@command("diff")
def diff(options: Options) -> Exit:
    """Compare a stored run with a baseline."""
    from .diff import diff

    return diff(options)


@command("merge")
def merge(options: Options) -> Exit:
    """Join shards, each named with --run, into one run."""
    from .run import run_task

    return run_task("merge", options)


@command("import")
def import_(options: Options) -> Exit:
    """Make a run from session logs or chat transcripts. Calls only the judge."""
    from .run import run_task

    return run_task("import", options)


@command("history")
def history(options: Options) -> Exit:
    """Lay runs side by side (default: all but rehearsals), with flaky and broken cases."""
    from .history import history

    return history(options)


@command("show")
def show(options: Options) -> Exit:
    """Show a case's trials in a run (default: the latest) as a tree."""
    from .show import show

    return show(options)


@command("export")
def export(options: Options) -> Exit:
    """Write a run's trials (default: the latest run) as ATIF trajectories."""
    from .export import export

    return export(options)


@command("report")
def report(options: Options) -> Exit:
    """Open promptfoo's viewer over past runs, after adding any named with --run."""
    from .report import report

    return report(options)


@command("doctor")
def doctor(options: Options) -> Exit:
    """Check Node, promptfoo, DSH, the sandbox, candidate and judge. Makes small model calls."""
    from .doctor import doctor

    return doctor(options)


@command("init")
def init(options: Options) -> Exit:
    """Write config/, .env.example and two small domains here. Overwrites nothing."""
    from .init import init

    return init(support=options.support)


namespace = Collection(
    *(domains, e2e, compare, rehearse, regrade, diff, merge, import_, history),
    *(show, export, report, doctor, init),
)
program = Program(
    version=version("dsh-evals"), namespace=namespace, name="dsh-evals", binary="dsh-evals"
)
