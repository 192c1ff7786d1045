"""Implements `report`: serves promptfoo's viewer, and stores statuses set in it as reviews."""

import socket
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from dsh_provider import load_environment

from ..config.options import Options
from ..config.project import Project
from ..config.secrets import Secrets
from ..errors import Exit, RefusalError
from ..grading.promptfoo.cli import GradingError
from ..grading.promptfoo.database import UnreadableHistoryError, last_change, rated_runs
from ..grading.promptfoo.ratings import has_new_ratings
from ..grading.promptfoo.session import open_promptfoo
from ..running.interrupts import Interrupts
from ..running.reviewing import collect_ratings, follow_viewer
from ..store import RunFolder
from ..store.folder import newest_first
from ..text import say, short_path, warn

_POLL = 0.1
_WATCH_SECONDS = 1


def report(options: Options) -> Exit:
    """Add the runs that `--run` names to promptfoo's history, and serve its viewer until Ctrl-C.

    Large imports that wait for the viewer are added too. Statuses that are set by hand in the
    viewer are stored as reviews. Returns the exit code.
    """
    runs = [RunFolder.open(path).require_traces() for path in options.run]
    _require_free(options.port)
    stored = [candidate for run in runs for candidate in run.manifest.candidates]
    project = Project.find()
    secrets = Secrets.gather(load_environment(project.dotenv), stored=stored)
    with (
        open_promptfoo(secrets, timeline=options.timeline) as promptfoo,
        Interrupts() as interrupts,
        tempfile.TemporaryDirectory(prefix="dsh-evals-") as folder,
    ):
        watcher = _RatingWatcher(promptfoo.program.history, project, runs)
        watcher.poll()
        for run in chain(runs, promptfoo.history.waiting()):
            collect_ratings(run, secrets)  # If another process is using it, `poll` could not.
            results = run.results()
            if promptfoo.history.is_current(run, results) and not options.timeline:
                say(f"{short_path(run.path)} is in the history already.")
                continue
            try:
                promptfoo.history.publish(run, results, interrupts.first)
            except GradingError as error:
                warn(f"{short_path(run.path)} could not be added: {error}")
                return Exit.INTERRUPTED if interrupts.first.is_set() else Exit.INCOMPLETE
            say(f"Added {short_path(run.path)} to the history.")
        arguments = ["view", "--port", str(options.port), "--no" if options.no_browser else "--yes"]
        viewer = promptfoo.program.start(
            arguments, Path(folder), {}, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        serving = False
        while viewer.poll() is None:
            if not serving and (serving := _is_listening(options.port)):
                address = f"http://127.0.0.1:{options.port}"
                say(f"Serving {address} to this machine only. Ctrl-C stops it.")
            watcher.poll()
            if interrupts.first.wait(_WATCH_SECONDS if serving else _POLL):
                viewer.kill()
                viewer.wait()
                watcher.poll()
                return Exit.INTERRUPTED
    warn(
        f"promptfoo's viewer ended by itself, with exit code {viewer.returncode}. "
        "Run `report` again, or `doctor` to check promptfoo."
    )
    return Exit.INCOMPLETE


@dataclass
class _RatingWatcher:
    """Turns the statuses that are set by hand in the viewer into reviews of their runs."""

    history: Path
    project: Project
    named: list[RunFolder]
    _seen: object = None
    _warned: set[str] = field(default_factory=set)

    def poll(self) -> None:
        """Store as reviews the statuses newly set in promptfoo's viewer, and print each.

        Their runs' reports are updated too. It does nothing if the viewer's database is unchanged.
        """
        if (now := last_change(self.history)) == self._seen:
            return
        try:
            self._follow_rated_runs()
            self._seen = now
        except UnreadableHistoryError as error:
            self._warn_once(error)

    def _follow_rated_runs(self) -> None:
        for run_id, folder in rated_runs(self.history).items():
            try:
                run = self._find(run_id, folder)
                for each in follow_viewer(run, self.project):
                    what = f"reviewed as {each.status}" if each.status else "review withdrawn"
                    say(f"{short_path(run.path)}: {each.trial}: {what}.")
            except UnreadableHistoryError:
                raise
            except (RefusalError, OSError) as error:
                if has_new_ratings(self.history, run_id):
                    self._warn_once(error)

    def _warn_once(self, error: Exception) -> None:
        if str(error) not in self._warned:
            self._warned.add(str(error))
            warn(f"Warning: statuses that are set by hand cannot become reviews: {error}")

    def _find(self, run_id: str, last_known: Path | None) -> RunFolder:
        places = [*(run.path for run in self.named), last_known, *newest_first(self.project.runs)]
        for place in filter(None, places):
            with suppress(RefusalError):
                if (run := RunFolder.open(place)).manifest.id == run_id:
                    return run
        where = short_path(last_known) if last_known else run_id
        raise RefusalError(f"the run {where} is gone; name its new place with --run")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise RefusalError(f"cannot use port {port}: {cause}; name another with --port") from error
