"""Starts a program in a jail with bubblewrap. `view.py` decides what the program sees."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from .programs import ALLOW_NAMESPACES, USE_LINUX, find_program, why_missing

WHOLE_MACHINE = ("--dev-bind", "/", "/")
_PROBE_SECONDS = 60
_ESCAPED = re.compile(rb"[ \t\n\\]")  # A mount table writes these in octal.


def git_folders(folder: Path) -> list[Path]:
    """Return the `.git` entry of the repository around `folder`, and the folders it points to.

    Outside a repository, the list is empty.
    """
    for entry in (above / ".git" for above in (folder, *folder.parents)):
        if os.path.isdir(entry):
            return [entry]
        if os.path.isfile(entry):
            own = _named_in(entry, "gitdir:")
            return [entry, *own, *(c for each in own for c in _named_in(each / "commondir", ""))]
    return []


def _named_in(file: Path, prefix: str) -> list[Path]:
    try:
        name = os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return []
    named = name.startswith(prefix) and name.removeprefix(prefix).strip()
    return [Path(os.path.realpath(file.parent / named))] if named else []


@dataclass(frozen=True)
class Jailed:
    process: "subprocess.Popen[Any]"
    init: psutil.Process | None
    """The jail's first process, or None if it never started. When it ends, all the others end."""
    arguments: Sequence[str]
    """The arguments with which bubblewrap made its mounts."""

    def mounts(self, *, only_own: bool = False) -> list[bytes]:
        """Return the lines of the jail's current mount table, or none if it cannot be read.

        Removing or renaming a mount point changes them. `only_own` leaves out the mounts that the
        jail inherits from the machine.
        """
        try:
            table = Path(f"/proc/{self.init.pid}/mountinfo").read_bytes() if self.init else b""
        except OSError:
            return []
        own = {_ESCAPED.sub(lambda c: b"\\%03o" % c[0][0], os.fsencode(a)) for a in self.arguments}
        lines = filter(None, table.split(b"\n"))
        return [line for line in lines if not only_own or line.split(b" ")[4] in own]

    def end(self) -> None:
        """End every process in the jail."""
        with suppress(psutil.Error):
            if self.init:
                self.init.kill()
            while self.init and self.init.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)
        self.process.kill()
        self.process.wait()


def why_no_jail() -> str | None:
    """Say why this machine cannot make a jail, and what to do. Return None if it can."""
    if sys.platform != "linux":
        return USE_LINUX
    if not (program := find_program("bwrap")):
        return (
            f"bubblewrap is missing, and {why_missing('bwrap')}; install the package `bubblewrap`"
        )
    if message := _probe(program):
        return f"bubblewrap cannot work here ({message}); {ALLOW_NAMESPACES}"
    return None


@cache
def _probe(program: Path) -> str | None:
    """Try a jail with a second sandbox inside, as DSH makes one. Return the error, if any."""
    nested = [str(program), "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-pid"]
    nested += ["--proc", "/proc", "/bin/sh", "-c", ":"]
    silent: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    try:
        jailed = start_in_jail(nested, WHOLE_MACHINE, cwd="/", stderr=subprocess.PIPE, **silent)
    except OSError as error:
        return str(error)
    with jailed.process as process:
        try:
            message = process.communicate(timeout=_PROBE_SECONDS)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            process.kill()
            return "it hangs"
    return " ".join(message.split()) or "it fails" if process.returncode else None


def start_in_jail(
    command: Sequence[str], mounts: Sequence[str], prefix: Sequence[str] = (), **options: Any
) -> Jailed:
    """Start `command` in a bubblewrap jail, and return its process with the jail's first one.

    `mounts` go to bubblewrap, and `options` to `Popen`. `prefix` is a command that starts
    bubblewrap, as in another network namespace.
    """
    program, as_root = str(find_program("bwrap")), os.geteuid() == 0
    with ExitStack() as ours, ExitStack() as theirs:
        info, info_writer = os.pipe()
        gate, open_gate = os.pipe()
        for end, stack in ((info, ours), (open_gate, ours), (info_writer, theirs), (gate, theirs)):
            stack.callback(os.close, end)
        own = ["--unshare-pid", "--unshare-ipc", "--proc", "/proc", "--info-fd", str(info_writer)]
        if as_root:
            # Root could undo its own mounts. Those that a new user namespace inherits are locked.
            inner = [program, *WHOLE_MACHINE, "--die-with-parent", "--unshare-user"]
            own = ["--", *inner, "--userns-block-fd", str(gate), "--cap-add", "ALL", *own]
        process = _start_on_a_lasting_thread(
            [*prefix, program, "--die-with-parent", *mounts, *own, "--", *command],
            pass_fds=(info_writer, gate) if as_root else (info_writer,),
            **options,
        )
        theirs.close()
        init = None
        if pid := _read_pid(info):
            with suppress(OSError, psutil.Error):  # It has ended, or bubblewrap fails and says why.
                init = psutil.Process(pid)
                if as_root:
                    _map_users_to_themselves(pid)
        return Jailed(process, init, mounts)


def _start_on_a_lasting_thread(command: list[str], **options: Any) -> "subprocess.Popen[Any]":
    """Start the process from a thread that lives as long as the process does.

    `--die-with-parent` ends the jail when the starting thread ends, and a slot may change threads.
    """
    started: Future[subprocess.Popen[Any]] = Future()

    def start_and_stay() -> None:
        try:
            process = subprocess.Popen(command, **options)
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(process)
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)

    threading.Thread(target=start_and_stay, name="jail", daemon=True).start()
    return started.result()


def _read_pid(info: int) -> int | None:
    text = b""
    while not text.rstrip().endswith(b"}"):
        if not (chunk := os.read(info, 4096)):
            return None
        text += chunk
    return int(json.loads(text)["child-pid"])


def _map_users_to_themselves(pid: int) -> None:
    """Keep every user and group id in the jail, so that root has the same access as outside."""
    for name in ("uid_map", "gid_map"):
        ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
        same = "".join(f"{first} {first} {count}\n" for first, _, count in ranges)
        Path(f"/proc/{pid}", name).write_text(same)
