"""Measures each target of docs/reference/performance.md against a reference in the same run."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from dsh_evals.grading.promptfoo.install import ensure_installed
from dsh_provider.cache import cache_folder

from . import (
    cluster,
    failure_groups,
    hooks,
    importing,
    live_report,
    memory,
    overhead,
    rate_limits,
    report_page,
    tables,
    workloads,
)

WORKLOADS = {
    "e2e": overhead.e2e,
    "coding": overhead.coding,
    "minimal": overhead.minimal,
    "limits": rate_limits.limits,
    "regrade": workloads.regrade,
    "domains": workloads.domains,
    "tables": tables.tables,
    "import": importing.importing,
    "scale": workloads.scale,
    "fixture": workloads.fixture,
    "report": report_page.report,
    "live": live_report.live,
    "groups": failure_groups.groups,
    "hooks": hooks.hooks,
    "cluster": cluster.against_local,
    "memory": memory.memory,
}
ONLY_IF_NAMED = {"memory"}


def main(names: list[str]) -> int:
    if unknown := set(names) - WORKLOADS.keys():
        sys.exit(f"unknown: {', '.join(unknown)}; there are: {', '.join(WORKLOADS)}")
    ensure_installed()
    system = f"{platform.system()} {platform.machine()}"
    print(f"{os.cpu_count()} cores, {system}, Python {platform.python_version()}\n")
    print("| Measure | dsh-evals | Reference | Ratio | Target | |\n|---|---|---|---|---|---|")
    missed = False
    for name in names or [name for name in WORKLOADS if name not in ONLY_IF_NAMED]:
        # Beside the slots, so that every copy is on the same file system.
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            for figure in WORKLOADS[name](Path(folder)):
                print(figure, flush=True)
                missed |= not figure.met
    return int(missed)


sys.exit(main(sys.argv[1:]))
