"""Ends the shells that DSH keeps open for a session, as `sdk-minimal` does.

DSH cannot close a session, so such a shell would live on. The next session opens its own.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from ..sandboxes.processes import end_all, owned_by

_TERMINAL = "DSH_PTY_SESSION_ID"
_BUBBLEWRAP = "bwrap"


def end_lasting_shells(runtime: Collection[int]) -> bool:
    """End them with all that they started, and say whether they had started anything.

    `runtime` are the ids of the runtime's own processes on this machine. The shells are killed,
    so that no trap of the agent's runs after its turn and no history is written.
    """
    had_jobs = False
    for shell in list(_shells(runtime)):
        family = owned_by(None, shell.pid, [shell.pid])
        had_jobs |= bool(family - set(_layers(shell)))
        end_all(None, shell.pid, [shell.pid])
    return had_jobs


def _shells(runtime: Collection[int]) -> Iterator[psutil.Process]:
    for pid in runtime:
        # A jail's first process is bubblewrap, and its other children are strays.
        for child in _children(pid, if_bubblewrap=False):
            with suppress(psutil.Error):
                if child.pid not in runtime and _TERMINAL in child.environ():
                    yield child


def _layers(shell: psutil.Process) -> Iterator[psutil.Process]:
    """The shell itself, and the processes of DSH's sandbox around it."""
    yield shell
    if len(inner := _children(shell.pid, if_bubblewrap=True)) == 1:
        yield from _layers(inner[0])


def _children(pid: int, *, if_bubblewrap: bool) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if (process.name() == _BUBBLEWRAP) == if_bubblewrap:
            return process.children()
    return []
