"""Hosts in namespaces of their own, joined by veth and with no way out."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil

_CLONE_NEWNET = 0x40000000
# The first process reaps orphans, and ends the whole host when its pipe closes.
_HOLD = "ip link set lo up; echo ready; cat >/dev/null; exit"


def why_no_hosts():
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return "needs root, iproute2 and util-linux, to make network namespaces"
    return None


class Host:
    """With its own network, processes and mounts. The first of a network has its bridge."""

    def __init__(self, number, hub=None):
        self.address, self._hub, self._cable = f"10.77.0.{number}", hub, f"to{number}"
        namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", _HOLD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        (self._first,) = psutil.Process(self._holder.pid).children()
        if hub:
            peer = f"peer name eth0 netns {self._first.pid}"
            hub.ip(f"link add {self._cable} type veth {peer}")
            hub.ip(f"link set {self._cable} master eth0 up")
        else:
            self.ip("link add eth0 address 02:00:00:00:77:01 type bridge")
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")

    @property
    def on_its_network(self):
        """To put before a command that keeps our processes and mounts."""
        return ["nsenter", f"--net=/proc/{self._first.pid}/ns/net"]

    def ip(self, words):
        return subprocess.check_output([*self.on_its_network, "ip", *words.split()], text=True)

    def start(self, *command, **options):
        inside = [
            shutil.which("nsenter"),
            f"--target={self._first.pid}",
            "--net",
            "--mount",
            "--pid",
        ]
        return subprocess.Popen([*inside, *map(str, command)], start_new_session=True, **options)

    def run(self, *command, **options):
        with self.start(*command, stdout=subprocess.PIPE, text=True, **options) as process:
            printed = process.communicate()[0]
        assert process.returncode == 0, printed
        return printed

    def make(self, server):
        """Calls `server` on this host's network, where the sockets that it opens stay."""

        def inside():
            with open(f"/proc/{self._first.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return server()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def processes(self):
        """Each with its command line."""
        own, found = os.readlink(f"/proc/{self._first.pid}/ns/pid"), {}
        tops = [p for p in psutil.process_iter() if _pid_namespace(p) == own]
        for process in {*tops, *self._first.children(recursive=True)}:
            try:
                found[process] = " ".join(process.cmdline())
            except psutil.Error:
                continue
        return found

    def cut_off(self):
        self._hub.ip(f"link set {self._cable} down")

    def reconnect(self):
        self._hub.ip(f"link set {self._cable} up")

    def kill(self):
        """Every process at once, as when the power fails."""
        if self._holder.returncode is None:
            self._first.kill()
            self._holder.communicate()


def _pid_namespace(process):
    try:
        return os.readlink(f"/proc/{process.pid}/ns/pid")
    except OSError:
        return None
