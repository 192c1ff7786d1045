"""Where a run's slots are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dsh_provider import Lab

from ...store import Manifest
from . import Executor
from .threads import Threads

if TYPE_CHECKING:
    from ..sources import Source


@contextmanager
def open_executor(lab: Lab, source: "Source", manifest: Manifest) -> Iterator[Executor]:
    options = source.options
    if options.cluster is None:
        yield Threads(lab)
        return
    from ...cluster.opening import open_cluster
    from ...cluster.work import Work

    work = Work(source.project, lab, list(source.agents.values()), source.planned)
    with open_cluster(options.cluster, options.jobs, work) as cluster:
        yield cluster
