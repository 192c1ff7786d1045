"""Shows the trials as they run: live on a terminal, and as plain lines elsewhere."""

import sys
import threading
from contextlib import suppress
from typing import Any

from ..store import TrialKey, TrialRecord
from ..text import is_printing, printable, say


class Progress:
    """A context manager. A trial is only "done" here; promptfoo has yet to grade it."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._lock = threading.Lock()
        self._live: Any = None
        self._rows: dict[int, Any] = {}

    def __enter__(self) -> "Progress":
        if is_printing() and sys.stdout.isatty() and self._total:
            from rich import progress

            self._live = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeElapsedColumn(),
                transient=True,
            )
            self._overall = self._live.add_task(self._count(), total=None)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):  # The terminal may have closed.
                self._live.stop()

    def started(self, slot: int, key: TrialKey) -> None:
        if self._live:
            self._rows[slot] = self._live.add_task(f"  {printable(key.title)}", total=None)

    def finished(self, slot: int, record: TrialRecord) -> None:
        attempt = record.attempt
        ending = (
            f"error ({attempt.error.code})"
            if attempt.error
            else f"done in {attempt.seconds or 0:.1f} s"
        )
        retried = ", retried after a crash" if attempt.retried else ""
        with self._lock:
            self._done += 1
            line = f"[{self._done}/{self._total}] {record.key.title}: {ending}{retried}"
            if self._live:
                self._live.remove_task(self._rows.pop(slot))
                self._live.update(self._overall, description=self._count())
            if attempt.error or not self._live:
                say(line)

    def lost(self, slot: int) -> None:
        if self._live:
            self._live.remove_task(self._rows.pop(slot))

    def _count(self) -> str:
        return f"{self._done} of {self._total} trials done"
