"""Decides who caused a failed request or a broken tool call: the agent or the endpoint."""

import json
import re
from itertools import accumulate

from dsh_assertions import ModelError, Session, Trace
from dsh_assertions.check import shorten

from ..errors import TrialError
from ..gateway import Cut, Exchange, code_of
from ..sandboxes.programs import ALLOW_NAMESPACES

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
WINDOW_TOO_SMALL = "WINDOW_TOO_SMALL"
GATEWAY = "GATEWAY"
MALFORMED_CALL = "MALFORMED_CALL"
DEFAULT_REPLY_TOKENS = 32_768
REFUSALS = (
    "AUTH",
    "QUOTA",
    "RATE_LIMIT",
    "SERVER",
    "INVALID_REQUEST",
    "NOT_FOUND",
    WINDOW_TOO_SMALL,
)
"""After these errors, the runtime can still take the next trial."""

_WINDOW_REMEDY = (
    "set `maxTokens` (by default DSH asks for 32,768) and `model.contextWindow` to what the "
    "server allows, or give the server a larger window"
)
_SANDBOX_REMEDY = (
    f"DSH found no sandbox for the shell. On Linux, install bubblewrap, and {ALLOW_NAMESPACES}. "
    "On a machine that you can throw away, you can set `permissionMode: danger-full-access`"
)
_STATUS = re.compile(r"(?:[\w ]{0,40}error \()?([45]\d\d)\b", re.IGNORECASE)
_REFUSED_AS_SENT = (None, 400, 413, 422)
_THROTTLED = re.compile(
    r"throttl|rate.?limit|please wait|try again (later|in)|quota|\b[TR]P[MD]\b"
    r"|per.(second|min|hour|day|month)|\b(hourly|daily|monthly)\b",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(
    r"(context.(length|window|size|limit)|max.model.len|n_ctx|(input|prompt).(length|tokens)"
    r"|max.?(new.|output.|completion.|total.)?tokens|inputs` (tokens|must have))"
    r".{0,120}?(exceed|too (large|long|big|high)|(greater|larger|longer|less) than|<=|>|at most"
    r"|range|between)|(exceed|(greater|larger|longer) than|range of).{0,60}?(context|token)",
    re.IGNORECASE,
)
# Some servers parse the model's calls themselves, and report a bad one as a failed request. So
# does DSH on DeepSeek's own route.
_UNPARSED_CALL = re.compile(
    r"(error parsing|failed to parse) tool call|tool_use_failed|failed to call a function"
    r"|tool call validation failed|MALFORMED_FUNCTION_CALL"
    r"|^DeepSeek Messages (stream: tool input is invalid JSON|expected a JSON object)",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"time(d )?out|connection|network|socket|fetch|terminated|stream ended|premature|ECONN",
    re.IGNORECASE,
)
# DSH keeps this much of a declared window free, and takes it from the reply.
_WINDOW_MARGIN = 4096
_LEAST_REPLY_TOKENS = 16
# DSH reports this window for a model that declares none. It says nothing about the server's.
_UNDECLARED_WINDOW = 262_144
_LEAST_WINDOW = 16_384
_NO_SUCH_MODEL = (
    "UNKNOWN_MODEL",
    "NO_ADAPTER",
    "MISSING_CREDENTIAL",
    "UNSUPPORTED_REASONING_EFFORT",
)


def is_models_own(error: ModelError) -> bool:
    """Return whether the model, and not the endpoint, caused the error."""
    nested_too_deep = (error.code, error.message) == ("UNKNOWN", "Maximum call stack size exceeded")
    return nested_too_deep or error.code in ("EMPTY_RESPONSE", OVERFLOW, MALFORMED_CALL)


def classify(
    code: str, message: str, status: int | None = None, exchange: Exchange | None = None
) -> ModelError:
    """Return a model failure that DSH reports as a `ModelError`, with its code corrected.

    DSH chooses the code from the message, not the status. Here, what the gateway saw of the request
    decides. Without an `exchange`, as for an imported log, the status is read from the start of the
    message. Words decide only what no status tells: whether a refused request was too long, or held
    a call that the server could not parse.
    """
    seen = exchange and exchange.error
    if exchange and seen:
        if (exchange.status or 0) < 400:
            return seen
        status, message = exchange.status, seen.message
    status = status or (None if code == "EMPTY_RESPONSE" else _status(message))
    if status in (*_REFUSED_AS_SENT, 500) and _UNPARSED_CALL.search(message[:300]):
        code = MALFORMED_CALL
    elif status not in _REFUSED_AS_SENT:
        code = seen.code if seen else code_of(status or 0, message)
    elif code == OVERFLOW or (
        (status or code in ("INVALID_REQUEST", "PI_AI_ERROR")) and _TOO_LARGE.search(message[:2000])
    ):
        code = "RATE_LIMIT" if _THROTTLED.search(message) else OVERFLOW
    elif status and code != "QUOTA":
        code = code_of(status)
    return ModelError(code=code, message=message)


def compaction_fault(message: str, exchange: Exchange | None) -> ModelError | None:
    """Return the endpoint's error behind a failed compaction, or None if it was not at fault.

    It was not if the model wrote no usable summary, or the history was too long even for that.
    """
    if not (exchange and exchange.error) and not _status(message) and _NO_ANSWER.search(message):
        return ModelError(code="TRANSPORT", message=message)
    error = classify(OVERFLOW, message, exchange=exchange)
    return None if is_models_own(error) else error


def _status(message: str) -> int | None:
    found = _STATUS.match(message)
    return int(found[1]) if found else None


def window_too_small(cause: str) -> TrialError:
    message = f"not even the first request fits the model; {_WINDOW_REMEDY}. {cause}"
    return TrialError(WINDOW_TOO_SMALL, message)


def reply_limit_fault(error: ModelError, reply_tokens: int) -> TrialError | None:
    """Return an error if the reply's token limit, more than the prompt, overflowed the window."""
    # Each server words it differently, and gives the prompt, the reply and the window as numbers.
    counts = {int(count) for count in re.findall(r"\b\d{4,9}\b", error.message[:2000])}
    crowded = any(p < reply_tokens < window < p + reply_tokens for p in counts for window in counts)
    if error.code != OVERFLOW or reply_tokens not in counts or not crowded:
        return None
    message = f"the reply asked for takes most of the window; {_WINDOW_REMEDY}. {error.message}"
    return TrialError(WINDOW_TOO_SMALL, message)


def cut_fault(cut: Cut | None, window: int | None) -> TrialError | None:
    """Return an error if the endpoint cut a prompt that should have fitted its context window.

    If no window was declared, the server's own counts, provided that it has `_LEAST_WINDOW` tokens.
    """
    promised = window if window and window != _UNDECLARED_WINDOW else _LEAST_WINDOW
    if not cut or (cut.most >= promised and not cut.is_first):
        return None
    remedy = (
        "give the server a larger window (Ollama: OLLAMA_CONTEXT_LENGTH), and set "
        "`model.contextWindow` to it"
    )
    return TrialError(WINDOW_TOO_SMALL, f"{cut}; {remedy}")


def no_sandbox(detail: str) -> TrialError:
    return TrialError("NO_SANDBOX", _SANDBOX_REMEDY + (detail and f". It said: {shorten(detail)}"))


def other_mode(found: str, wanted: str) -> TrialError:
    message = (
        f"DSH started the session in {found} mode, and `permissionMode` is {wanted}; remove the "
        "plugin or the setting of the DSH home that changes it"
    )
    return TrialError("PERMISSION_MODE", message)


def server_lost(tool: str) -> TrialError:
    return TrialError("MCP_LOST", f"the MCP server of {tool} went away; find out why it exits")


def garbled_calls(calls: list[tuple[str, str]], arguments: list[list[str]]) -> TrialError | None:
    """Return an error if the endpoint garbled a reply's calls.

    `calls` are their ids and names, and `arguments` the pieces that each was streamed in.
    """
    if not all(call_id for call_id, _ in calls):
        fault = "a tool call with no id"
    elif not all(name for _, name in calls):
        fault = "a tool call with no name"
    elif any(map(_holds_two_calls, arguments)):
        fault = "two tool calls under one index or id"
    else:
        return None
    return TrialError(
        GATEWAY,
        f"the gateway streamed {fault}, which DSH cannot use; update the gateway or its "
        "tool-call parser, or reach it through another `model.api`",
    )


def _holds_two_calls(pieces: list[str]) -> bool:
    """Return whether a call's streamed arguments hold a second JSON object that starts a piece.

    One that starts inside a piece is the model's own malformed JSON.
    """
    text = "".join(pieces)
    try:
        _, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    except (ValueError, RecursionError):
        return False
    rest = text[end:].lstrip()
    breaks = accumulate(map(len, pieces))
    return rest.startswith("{") and any(end <= at <= len(text) - len(rest) for at in breaks)


def outside_fault(trace: Trace, window: int | None, reply_tokens: int) -> TrialError | None:
    """Return the error of the first turn that ended through no fault of the agent, if any.

    `window` and `reply_tokens` are the context window and the reply limit of the root session.
    """
    if fault := _first_request_fault(trace.root, window):
        return fault
    for session in trace.sessions:
        for error in (turn.error for turn in session.turns if turn.error):
            if fault := reply_limit_fault(error, reply_tokens):
                return fault
            if not (is_models_own(error) or _agent_chose_missing_model(error, session, trace)):
                where = "" if session is trace.root else f" (in subagent {session.id})"
                return TrialError(error.code, error.message + where)
    return None


def _first_request_fault(root: Session, window: int | None) -> TrialError | None:
    """Return an error if the first request, which the agent cannot influence, is too large."""
    if not root.turns or len(root.turns[0].steps) != 1:
        return None
    turn, step = root.turns[0], root.turns[0].steps[0]
    if turn.error and turn.error.code == OVERFLOW and not step.replied:
        return window_too_small(f"{turn.error.code}: {turn.error.message}")
    usage = step.usage if turn.outcome == "max-tokens" else None
    # DSH uses its own estimate of the prompt, which may be well above the endpoint's count.
    fills_window = usage and window and window < 2 * usage.input + _WINDOW_MARGIN
    if usage and fills_window and usage.output <= _LEAST_REPLY_TOKENS:
        cause = f"A prompt of {usage.input:,} tokens leaves no room in a window of {window:,}."
        return window_too_small(cause)
    return None


def _agent_chose_missing_model(error: ModelError, session: Session, trace: Trace) -> bool:
    """Return whether the agent gave a subagent a model that is not available."""
    if error.code not in _NO_SUCH_MODEL:
        return False
    return any(
        call.name == "workflow"
        or (isinstance(call.arguments, dict) and call.arguments.keys() & {"provider", "model"})
        for parent in trace.sessions
        if parent.id == session.parent_id
        for call in parent.calls
    )
