"""The assertion types that a dataset can name."""

from .check import Check
from .command import Command
from .counts import RootMetrics
from .files import Files
from .health import ExecutionHealth
from .tools import ToolBehavior

CHECKS: dict[str, type[Check]] = {
    check.type: check for check in (ExecutionHealth, ToolBehavior, RootMetrics, Files, Command)
}
"""In the order of evaluation: a command may change the workspace, so it comes last."""


def in_running_order(checks: list[Check]) -> list[Check]:
    order = list(CHECKS)
    return sorted(checks, key=lambda check: order.index(check.type))
