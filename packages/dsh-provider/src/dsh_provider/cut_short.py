"""What an agent had already broken for good when an error cut its turn short."""

import hashlib
import math

from dsh_assertions import Check, Files, Rule, ToolBehavior, Trace, Verdict

from .attempt import Attempt
from .dsh.faults import GATEWAY

# These show late, but may have kept the agent from writing its files all along.
_FROM_THE_START = (GATEWAY, "PLUGIN_START", "DISK_FULL")


def verdict_so_far(check: Check, attempt: Attempt) -> Verdict | None:
    """None unless it has a failed rule that no later call could have mended, such as a ban."""
    trace, error = attempt.trace, attempt.error
    if isinstance(check, Files) and error and error.code not in _FROM_THE_START:
        return attempt.failed_in_turns.get(digest_of(check))
    # Calls that a gateway has garbled are not those that the agent made.
    if not (isinstance(check, ToolBehavior) and trace and error and error.code != GATEWAY):
        return None
    verdict = check.examine_its_turn(_before_the_trouble(trace, error.code))
    return verdict if verdict.failed else None


def digest_of(check: Files) -> str:
    """Changes with its rules, and gives away no secret that they look for."""
    return hashlib.sha256(check.key.encode()).hexdigest()[:16]


def peeks(attempt: Attempt) -> list[Rule]:
    """Unlike a limit, a peek is never the result of an outage."""
    return [g for g in attempt.guards if g.passed is False and g.metric == "dsh.integrity.peeked"]


def _before_the_trouble(trace: Trace, code: str) -> Trace:
    """How an agent copes with an outage is not held against it."""
    ended = [turn for session in trace.sessions for turn in session.turns if turn.error]
    times = [turn.steps[-1].end for turn in ended if turn.steps]
    if not any(turn.error and turn.error.code == code for turn in ended):
        # Any failed call may have been the first sign of it, as of a server that went away.
        times += [c.result.time for c in trace.calls() if c.result and c.result.is_error]
    trouble = min(filter(None, times), default=math.inf)
    part = trace.model_copy(deep=True)
    for session in part.sessions:
        session.complete = False
        for step in session.steps:
            step.calls = [call for call in step.calls if (call.time or 0) <= trouble]
    return part
