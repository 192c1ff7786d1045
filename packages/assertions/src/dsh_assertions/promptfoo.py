"""Entry points for promptfoo's `type: python` assertions.

Put `from dsh_assertions.promptfoo import *` in a file beside the promptfoo config, and name a
function of it: `value: file://dsh_checks.py:toolBehavior`. The rules go in `config`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from .check import Check, Verdict
from .registry import CHECKS
from .trace import Trace

__all__ = ["command", "executionHealth", "files", "rootMetrics", "toolBehavior"]

_Context = Mapping[str, Any]


def grading_result(verdict: Verdict) -> dict[str, Any]:
    """A verdict as promptfoo's `GradingResult`."""
    return {
        "pass": verdict.passed,
        "score": verdict.score,
        "reason": verdict.reason,
        "namedScores": verdict.metrics,
    }


def _verdict(check: Check, context: _Context) -> Verdict:
    metadata = (context.get("providerResponse") or {}).get("metadata") or {}
    # dsh-provider evaluates the checks itself, while it has the workspace and the whole trace.
    if ready := metadata.get("verdicts", {}).get(check.key):
        return Verdict.model_validate(ready)
    if "trace" not in metadata:
        raise ValueError("the provider must return a dumped Trace as metadata.trace")
    return check.evaluate(Trace.model_validate(metadata["trace"]))


def _entry_point(type: str) -> Callable[[object, _Context], dict[str, Any]]:
    def get_assert(output: object, context: _Context) -> dict[str, Any]:
        check = CHECKS[type].model_validate(context.get("config") or {})
        return grading_result(_verdict(check, context))

    return get_assert


executionHealth = _entry_point("executionHealth")
toolBehavior = _entry_point("toolBehavior")
rootMetrics = _entry_point("rootMetrics")
files = _entry_point("files")
command = _entry_point("command")
