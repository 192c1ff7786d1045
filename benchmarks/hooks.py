"""Measures what the two start-up hooks save, each against the same start without it."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

from dsh_evals.grading.promptfoo import cli
from dsh_evals.grading.promptfoo.install import JS, ensure_installed
from dsh_provider.dsh import launch
from support.bench import open_bench

from .measure import Figure, in_turn

_ROUNDS = 5
_LOCK_ADDON_ROW = "dsh-evals-lock-addon"


def hooks(folder: Path) -> Iterator[Figure]:
    """Time a start with and without each hook. A hook that saves no time misses its target."""
    yield Figure.of_rounds("`resolve_once.cjs`: `promptfoo --version`", *_promptfoo(folder), 1)
    yield Figure.of_rounds("`lock_addon.mjs`: a runtime's start and one trial", *_runtime(), 1)


def _promptfoo(folder: Path) -> list[list[float]]:
    variables = {
        "PATH": os.environ["PATH"],
        "NODE_COMPILE_CACHE": str(folder / "compiled"),
        "PROMPTFOO_CONFIG_DIR": str(folder / "history"),
    }
    promptfoo = cli.Promptfoo(ensure_installed(), variables)
    # The rest of the preload keeps promptfoo from calling its servers, so both starts get it.
    preload = (JS / "preload.cjs").read_text().replace('require("./resolve_once.cjs");', "")
    (folder / "preload.cjs").write_text(preload)

    def start() -> None:
        process = promptfoo.start(["--version"], folder, {}, stdout=subprocess.DEVNULL)
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, process.args)

    without_the_hook = patch.object(cli, "JS", folder)
    starts = [start, without_the_hook(start)]
    in_turn(starts, 1)  # Fills Node's cache of compiled code.
    return in_turn(starts, _ROUNDS)


def _runtime() -> list[list[float]]:
    own_rows = launch._own_rows

    def rows_without_the_hook(*arguments):
        return (row for row in own_rows(*arguments) if _LOCK_ADDON_ROW not in str(row))

    with open_bench() as hooked, open_bench() as plain:
        without_the_hook = patch.object(launch, "_own_rows", rows_without_the_hook)
        trials = [partial(_fresh_trial, hooked), without_the_hook(partial(_fresh_trial, plain))]
        in_turn(trials, 1)  # The first start of a lab also checks the runtime.
        return in_turn(trials, _ROUNDS)


def _fresh_trial(bench) -> None:
    if error := bench.run("Done.", fresh=True).error:
        raise RuntimeError(error)
