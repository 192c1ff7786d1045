"""What a worker must have for a run. Whatever it lacked would count against the agent."""

import ipaddress
import os
import re
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from dsh_provider import Candidate, SetupError, Task, WorkspaceSpec, sandbox_for
from dsh_provider.toolkit import Images, why_no_jail

from .work import Work

_PROGRAM = re.compile(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*([\w./+-]+)(?=[\s;&|)]|$)")
_MODULE = re.compile(r"""\$\{?DSH_EVALS_PYTHON\}?"?(?: +-[A-Za-ln-z]+)* +-m +(\w+)""")


@dataclass(frozen=True)
class Requirements:
    jail: bool
    offline: bool
    containers: bool
    programs: dict[str, str]
    """Each with a case whose hooks or commands run it."""
    modules: dict[str, str]
    loopback: str | None
    """An address that the trials need, and that only the driver's `network` has."""
    network: str

    @classmethod
    def of(cls, work: Work) -> "Requirements":
        """A program counts only if the driver has it. Another may be the agent's to write."""
        on_host = [case.task for case in work.cases if not case.task.workspace.in_container]
        candidates = [agent.candidate for agent in work.agents] if on_host else []
        commands = [(run, case.info.id) for run, case in work.host_commands.items()]
        programs = {name: case for run, case in commands for name in _PROGRAM.findall(run)}
        modules = {name: case for run, case in commands for name in _MODULE.findall(run)}
        return cls(
            jail=any(sandbox_for(c, on_host[0]).level(c) == "jail" for c in candidates),
            offline=any(task.workspace.network == "none" for task in on_host),
            containers=len(on_host) < len(work.cases),
            programs={name: case for name, case in programs.items() if _has_program(name)},
            modules={name: case for name, case in modules.items() if find_spec(name)},
            loopback=next(filter(_is_loopback, _addresses(work)), None),
            network=_this_network(),
        )

    def unmet(self) -> str | None:
        """What this machine lacks, as a clause that follows its name."""
        if self.loopback and self.network != _this_network():
            return (
                f"cannot reach {self.loopback}, which is on the driver's loopback; serve it on an "
                "address that the workers reach, and name that"
            )
        if self.jail and (why := why_no_jail()):
            return f"cannot make the jail: {why}; or else set `sandbox: none`"
        if self.offline:
            task = Task(prompt="", workspace=WorkspaceSpec(network="none"))
            if lack := sandbox_for(Candidate(), task).lacks(Candidate(), task):
                return f"cannot run a case that {lack}"
        if self.containers:
            try:
                _ = Images().engine
            except SetupError as error:
                return f"cannot run containers: {error}"
        for name, case in self.programs.items():
            if not _has_program(name):
                return f"lacks the program {name}, which case {case} runs; install it there"
        for name, case in self.modules.items():
            if not find_spec(name):
                return f"lacks the Python module {name}, which case {case} runs; install it there"
        return None


def _has_program(name: str) -> bool:
    return (os.path.isabs(name) or "/" not in name) and shutil.which(name) is not None


def _addresses(work: Work) -> Iterator[str]:
    for agent in work.agents:
        for patches in work.patch_sets:
            yield from work.lab.launch(agent, patches).needs.urls
    if work.simulator:
        yield work.simulator.base_url


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def _this_network() -> str:
    """Equal for processes that share a loopback, as several Ray nodes on one machine may."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
        return f"{boot} {os.readlink('/proc/self/ns/net')}"
    return socket.gethostname()
