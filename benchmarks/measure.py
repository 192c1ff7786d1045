"""Times whole processes, and sets one figure against another."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    reference: float
    unit: str
    target: float | None
    aim: float | None = None
    """Better than the target. To miss it is reported, and no failure."""
    spread: tuple[float, float] | None = None
    """The lowest and the highest ratio of a single round."""

    @classmethod
    def of_rounds(
        cls,
        name: str,
        ours: Sequence[float],
        reference: Sequence[float],
        target: float,
        aim: float | None = None,
    ) -> "Figure":
        """From the seconds of runs that were taken `in_turn`."""
        ratios = [first / second for first, second in zip(ours, reference, strict=True)]
        spread = min(ratios), max(ratios)
        return cls(name, median(ours), median(reference), "s", target, aim, spread)

    @property
    def ratio(self) -> float:
        return self.ours / self.reference

    @property
    def met(self) -> bool:
        return self.target is None or self.ratio <= self.target

    def __str__(self) -> str:
        values = " | ".join(f"{value:.4g} {self.unit}" for value in (self.ours, self.reference))
        spread = " ({:.2f} to {:.2f})".format(*self.spread) if self.spread else ""
        verdict = f"{self.target:g} | {'met' if self.met else 'MISSED'}" if self.target else " | "
        if self.aim:
            verdict += f"; the aim of {self.aim:g} is {'met' if self.ratio <= self.aim else 'not'}"
        return f"| {self.name} | {values} | {self.ratio:.2f}{spread} | {verdict} |"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turn(works: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """The seconds of each work in each round. They take turns, so that a slow minute hits all."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [list(each) for each in zip(*times, strict=True)]


def paired(
    ours: Callable[[], object], reference: Callable[[], object], rounds: int
) -> tuple[float, float]:
    """Medians of runs taken in turn."""
    first, second = in_turn([ours, reference], rounds)
    return median(first), median(second)


def run(command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)


def peak_megabytes(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], code: int = 0
) -> float:
    """The largest summed resident size of the process and all below it. It must end with `code`."""
    peak = 0
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as child:
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(map(_resident, (process, *process.children(recursive=True)))))
            time.sleep(0.25)
    if child.returncode != code:
        raise subprocess.CalledProcessError(child.returncode, command)
    return peak / 2**20


def _resident(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0
