"""Runs our own commands in a container, through one root shell that stays open."""

import os
import re
import select
import shlex
import shutil
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import TrialError
from .engine import CONTAINER, Engine

OURS = "/.dsh-evals"
"""The folder that holds everything that we add to a container."""
GIVEN = f"{OURS}/given"
"""A folder of this machine, mounted read-only."""

_QUICK_SECONDS = 30
_EXIT_SECONDS = 5
_SCRIPT = Path(__file__).with_name("control.sh")


class Reply(NamedTuple):
    ok: bool
    text: str


class Control:
    """Keeps one root shell open in a container, because each `exec` takes much of a second.

    The shell has the functions of control.sh. A new one is started if the agent kills it.
    """

    def __init__(self, engine: Engine, container: str, given: Path) -> None:
        self._engine, self._container, self._given = engine, container, given
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        shutil.copy(_SCRIPT, given)
        (given / "empty").mkdir()

    def ask(self, *words: str, seconds: float = _QUICK_SECONDS) -> Reply:
        """Run a command as root in the container. Return whether it succeeded, and its output."""
        return self.script(shlex.join(words), seconds)

    def do(self, step: str, script: str, seconds: float = 600) -> str:
        """Run a script as root in the container, and return its output.

        If it fails, raise `TrialError` naming `step`.
        """
        reply = self.script(script, seconds)
        if not reply.ok:
            raise TrialError(CONTAINER, f"{step} failed in the container: {reply.text[-500:]}")
        return reply.text

    def script(self, text: str, seconds: float = _QUICK_SECONDS) -> Reply:
        """Run a script as root in the container. Return whether it succeeded, and its output.

        The script runs at most once. Raises `TrialError` if it does not end within `seconds`.
        """
        with self._lock:
            if self._process:
                with suppress(TrialError):  # This closes a shell that the agent killed or stopped.
                    self._send(":", _QUICK_SECONDS)
            if not self._process:
                self._start()
            return self._send(text, seconds)

    def _send(self, script: str, seconds: float) -> Reply:
        request = self._given / uuid.uuid4().hex
        request.write_bytes(os.fsencode(script))
        try:
            return self._exchange(request.name, seconds)
        finally:
            request.unlink(missing_ok=True)

    def finish(self) -> None:
        """End the container's root shell, which first kills all other processes there."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_EXIT_SECONDS)
        self._close()

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with process:
                pass

    def _start(self) -> None:
        shell = ["/bin/sh", f"{GIVEN}/{_SCRIPT.name}"]
        options = ["--interactive", "--user", "0", "--workdir", "/"]
        self._process = subprocess.Popen(
            [self._engine.program, "exec", *options, self._container, *shell],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=self._given.parent,
            start_new_session=True,
        )

    def _exchange(self, request: str, seconds: float) -> Reply:
        process, output, deadline = self._process, b"", time.monotonic() + seconds
        if not (process and process.stdin and process.stdout):
            raise AssertionError("the shell has been started")
        ending = re.compile(rf"\n{request} (\d+)\n".encode())
        try:
            process.stdin.write(f"{request}\n".encode())
            ready = select.poll()
            ready.register(process.stdout, select.POLLIN)
            while ready.poll(max(0, deadline - time.monotonic()) * 1000):
                if not (chunk := process.stdout.read(65_536)) or time.monotonic() > deadline:
                    break
                output = (output + chunk)[-(2**20) :]
                if found := ending.search(output):
                    return Reply(found[1] == b"0", os.fsdecode(output[: found.start()]).strip("\n"))
        except BrokenPipeError:
            output = process.stdout.read()
        self._close()
        raise self._engine.error("exec", output.decode(errors="replace") or "no answer")
