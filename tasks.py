"""The tasks of dsh-evals, and `smoke`, which belongs to this checkout."""

import sys

from invoke import Context, task

from dsh_evals.tasks import namespace


@task
def smoke(context: Context) -> None:
    """Build the packages, lint, type-check and run the unit tests. Starts no DSH."""
    context.run(f'"{sys.executable}" -m nox --tags smoke')


namespace.add_task(smoke)  # type: ignore[arg-type]
