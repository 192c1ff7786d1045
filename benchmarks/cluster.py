"""Slots on Ray against local slots, and what a trial costs the driver. Needs root."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from support.cluster import open_cluster
from support.models import ModelReply, call
from support.network import why_no_hosts
from support.project import case, check

from .measure import Figure

_SLOTS, _TRIALS, _ROUNDS, _REPLY_SECONDS = 8, 96, 3, 1.0
# By then every slot has arrived and has started its runtime.
_WARM_UP = 3 * _SLOTS
_BUDGET_MS = 20


def against_local(_: Path) -> Iterator[Figure]:
    if why := why_no_hosts():
        print(f"`cluster` is left out: it {why}.")
        return
    with open_cluster(_SLOTS // 2, _SLOTS // 2) as cluster:
        project = cluster.project("benchmark")
        reads, files = check("toolBehavior", required=["read"]), {"files": {"a.txt": "A line."}}
        project.cases(*(case(f"case-{n}", reads, workspace=files) for n in range(_TRIALS)))
        rounds = [
            (_measure(project, "--cluster", cluster.address), _measure(project))
            for _ in range(_ROUNDS)
        ]
    remote, local = (
        [median(v) for v in zip(*side, strict=True)] for side in zip(*rounds, strict=True)
    )
    yield Figure("cluster, once it is up", remote[0], local[0], "s", 1.15)
    yield Figure("cluster, start to finished report", remote[1], local[1], "s", None)
    yield Figure("the driver's CPU for a trial on it", remote[2], _BUDGET_MS, "ms", 1)


def _measure(project: Any, *flags: str) -> tuple[float, float, float]:
    """Seconds from the warm-up to the last trial's start, seconds in all, and CPU ms a trial."""
    starts = []

    def respond(request: Any) -> ModelReply:
        is_first = all(message["role"] != "assistant" for message in request.messages)
        if is_first:
            starts.append((time.perf_counter(), sum(psutil.Process(driver.pid).cpu_times()[:2])))
        time.sleep(_REPLY_SECONDS)
        return call("read", file_path="a.txt") if is_first else ModelReply("Done.")

    project.agent.respond, began = respond, time.perf_counter()
    driver = project.start("e2e", "--jobs", _SLOTS, *flags)
    printed = driver.communicate()
    if driver.returncode:
        raise RuntimeError("".join(printed))
    (first, cpu_before), (last, cpu_after) = starts[_WARM_UP], starts[-1]
    trials = len(starts) - 1 - _WARM_UP
    return last - first, time.perf_counter() - began, (cpu_after - cpu_before) / trials * 1000
