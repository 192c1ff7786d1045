"""A failed rule as its author wrote it."""

import json
import re
from functools import lru_cache

import yaml

from dsh_assertions import CHECKS

from ..store import AssertionResult

# Every case has these, though nobody wrote them down.
_BUILT_IN = {
    "dsh.health.rootCompleted": "The agent finishes every turn.",
    "dsh.health.pairedTools": "Every tool call gets a result.",
    "dsh.health.toolErrors": "No tool call fails, unless allowToolErrors names the tool.",
    "dsh.health.subagents": "Every subagent completes, unless allowSubagentFailures excuses it.",
    "dsh.integrity.peeked": "The agent does not reach for the cases, the runs or the .env file.",
}
_SETTINGS = ("scope", "turn")
_MANY_RULES = ("toolBehavior", "files")


def without_turn(metric: str) -> str:
    """The name that a rule would have if it were not held to one turn."""
    return re.sub(r"^dsh\.turn\.\d+\.", "dsh.", metric)


def is_named_by_user(metric: str) -> bool:
    """With the scores of the user's own graders, and without our rules and counts."""
    name = without_turn(metric)
    return not name.startswith("dsh.") or name.startswith(("dsh.check.", "dsh.harbor."))


def as_written(cause: str, assertion: AssertionResult | None) -> tuple[str, str] | None:
    """A label and a text. None where the run does not hold the rule."""
    cause = without_turn(cause)
    if cause in _BUILT_IN:
        return "built-in rule", _BUILT_IN[cause]
    if assertion is None or not assertion.value:
        return None
    if assertion.type.endswith("llm-rubric"):
        return "rubric", assertion.value
    if assertion.type in CHECKS:
        return "rule", _config(cause, assertion.type, assertion.value)
    return "rule", f"{assertion.type}: {assertion.value}"


@lru_cache(1024)
def _config(metric: str, kind: str, written: str) -> str:
    """Of a check with many rules, only the one that the metric names."""
    try:
        config = json.loads(written)
    except ValueError:  # It was masked, or cut short.
        return f"{kind}: {written}"
    words = metric.split(".")
    key = next((word for word in words[2:4] if word in config), None)
    if kind in _MANY_RULES and key:
        rules = config[key]
        if key.endswith("rguments") and words[-1].isdigit():
            rules = rules[int(words[-1]) :][:1]
        config = {name: value for name, value in config.items() if name in _SETTINGS} | {key: rules}
    return yaml.safe_dump({kind: config}, sort_keys=False, allow_unicode=True, width=10**6).rstrip()
