"""Turns the runtime's notifications into a `Trace`. Only this folder knows DSH's events.

An event that matters and is not recognised is an error: `isError`, for one, has moved between
releases, and overlooking it would turn a failed call into a success. Any other new kind is ignored.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from dsh_assertions import ModelError, Session, Step, Trace, Turn, Usage
from dsh_assertions.thinking import split_thinking

from ..errors import TrialError
from ..gateway import CutFinder, Exchange, Route, Span
from . import faults
from .payloads import (
    CallPairs,
    Data,
    argument_pieces,
    message_of,
    model_error,
    objects_in,
    storable,
    streamed,
    text_of,
    typed,
    usage_of,
)
from .spending import RequestReader

_OUTCOMES = ("completed", "aborted", "blocked", "error", "max-tokens", "interrupted", "forked")
_COMPACTION = "compaction"
_TOOL_KEYS = ("name", "description", "parameters")
_CALL_KEYS = {"arguments", "args", "content", "result", "isError", "is_error", "error"}
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


class Outages:
    """Collects, from DSH's events, each failed request with the back-off after it."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._asked_at: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}

    def asked(self, session: str, at: float) -> None:
        self.settled(session, at)
        self._asked_at[session] = at

    def failed(self, session: str, at: float) -> None:
        self._failing_since.setdefault(session, self._asked_at.pop(session, at))

    def settled(self, session: str, at: float) -> None:
        """Note that a session no longer waits for the endpoint, and end any outage of it."""
        self._asked_at.pop(session, None)
        if session in self._failing_since:
            self._spans.append((self._failing_since.pop(session), at))

    def spans(self, now: float) -> list[Span]:
        return [*self._spans, *((start, now) for start in self._failing_since.values())]


class EventReader:
    """Builds the trace of one trial. The `route` of a live runtime has what the gateway saw."""

    def __init__(self, root_id: str, route: Route | None = None) -> None:
        self._route = route
        self.trace = Trace(sessions=[Session(id=root_id)])
        self.steps = 0
        """Steps started in the whole tree."""
        self._step_tokens = 0
        self._read: set[Exchange | None] = set()
        """The requests of steps, and the others whose tokens came with an event."""
        self.notifications = 0
        self.open_jobs: dict[str, str] = {}
        self.outages = Outages()
        self.sandbox_mode: str | None = None
        """The permission mode that the root session started in."""
        self.pursues_goal = False
        """Whether the root has a goal for which DSH starts turns by itself."""
        self.root_id = root_id
        """DSH's id of the session that the root's next turn takes place in."""
        self._first_of_session: int | None = None
        """The index of the root's turn that begins its latest new session."""
        self._sessions = {root_id: self.trace.root}
        self._calls = CallPairs()
        self._requests = RequestReader()
        self._cuts = CutFinder()
        self._fault: TrialError | None = None
        self._compaction_faults: dict[str, ModelError | None] = {}
        self._window: int | None = None
        self._reply_tokens = faults.DEFAULT_REPLY_TOKENS
        self._woken: set[str] = set()
        self._calls_due: dict[str, list[str]] = {}
        self._handlers: dict[str, Callable[[Session, Data, float], None]] = {
            "turn/start": self._turn_start,
            "turn/end": self._turn_end,
            "step/start": self._step_start,
            "step/end": self._step_end,
            "system/message": self._system_prompt,
            "user/message": self._input,
            "request/header": self._header,
            "assistant/message": self._reply,
            "assistant/attempt": self._failed_attempt,
            "tool/call": self._calls.call,
            "tool/result": self._calls.result,
            "tool/ptc-dispatch-start": self._calls.nested_call,
            "tool/ptc-dispatch": self._calls.nested_result,
            "job/registered": self._job_start,
            "job/settled": self._job_end,
            "hook/result": self._hook,
            "llm/retry-started": self._request_start,
            "request/context": self._request_context,
            "compaction/start": self._request_start,
            "compaction/summary": self._compaction,
            "compaction/prune": self._requests.compacted,
            "image/offload": self._requests.compacted,
            "compaction/end": self._compaction_end,
            "developer/message": self._tool_change,
            "goal/change": self._goal,
            "sandbox/mode": self._sandbox_mode,
            "subagent/catalog": self._catalog,
        }
        # A shortened copy of a tool result is ignored: the trace keeps the original.
        self._replacement_handlers = {
            "system/message": self._system_prompt,
            "user/message": self._context,
        }

    def continue_in(self, session_id: str) -> None:
        """Treat the events of a new session as further turns of the trace's root session.

        Forget the earlier session's open calls, jobs and goal.
        """
        self.root_id, self._sessions[session_id] = session_id, self.trace.root
        self._requests.compacted(self.trace.root)
        self.open_jobs.clear()
        # A limit may have cut off the earlier session's calls.
        self._calls, self._calls_due, self._woken = CallPairs(), {}, set()
        self.pursues_goal = False
        self._first_of_session = len(self.trace.root.turns)

    def feed(self, method: str, payload: Data) -> None:
        """Add one notification of DSH to the trace. Raises `TrialError` for an unknown shape."""
        self.notifications += 1
        try:
            payload = storable(payload)
            if method == "session.event":
                self._event(self._sessions[payload["sessionId"]], payload["event"])
            elif method == "evals.fact":
                self._fact(payload["fact"], typed(payload["detail"], str))
            elif method == "subagent.started":
                self._subagent_start(payload)
            elif method == "subagent.finished":
                child = self._sessions[payload["childSessionId"]]
                child.status = typed(payload["status"], str)
                child.stop_reason = typed(payload["stopReason"], str)
            else:
                self._require_no_event_in(payload)
        except _MISSHAPEN as error:
            event = payload.get("event")
            kind = event.get("type") if isinstance(event, dict) else method
            message = f"DSH sent a {kind} event in an unknown shape ({error!r}); use the pinned DSH"
            raise TrialError("UNKNOWN_EVENT", message) from error

    @property
    def tokens(self) -> int:
        """The tokens so far, with those of requests that DSH sends no event for."""
        seen = self._route and self._route.usage()
        return max(self._step_tokens, seen.total if seen else 0)

    def count_other_requests(self) -> None:
        """Add the tokens that only the gateway saw, such as a plugin's, to the root's overhead.

        If such a request has no token count, set the trace's `tokens_missing`.
        """
        seen, root = self._route and self._route.usage(), self.trace.root
        counted = self.trace.counted_usage or Usage()
        if seen and seen.total > counted.total and root.tokens_counted:
            names = Usage.model_fields
            rest = Usage(**{n: max(getattr(seen, n) - getattr(counted, n), 0) for n in names})
            root.overhead = Usage.sum([root.overhead, rest])
        # A limit cuts off the requests that are under way, which then have no count.
        if self._route and not self.trace.limit:
            others = (each for each in self._route.exchanges.copy() if each not in self._read)
            self.trace.tokens_missing |= any(each.is_uncounted for each in others)

    @property
    def may_go_on(self) -> bool:
        """Whether a session is working, or is about to resume because a job has ended."""
        at_work = any(each.status == "running" or in_mid_turn(each) for each in self.trace.sessions)
        return at_work or bool(self._woken)

    def cut_warnings(self) -> list[str]:
        """Return a warning if the agent went on after the endpoint had cut one of its prompts."""
        if self._fault or not (cut := self._cuts.cut):
            return []
        return [f"{cut}; set `model.contextWindow` to the server's window, or enlarge that window"]

    def outside_fault(self) -> TrialError | None:
        """Return an error of any session that the agent did not cause, or else None."""
        if self._calls.sandbox_refused and not self._fault:
            return faults.no_sandbox("")
        return self._fault or faults.outside_fault(self.trace, self._window, self._reply_tokens)

    def _exchange(
        self, session: Session, time: float, purpose: str = "", usage: Usage | None = None
    ) -> Exchange | None:
        """Return the session's last model request before `time`, or None if the gateway saw none.

        A plugin may ask in the session's name too, so a request with the given `usage` comes first.
        """
        if self._route is None:
            return None
        since = (session.steps[-1].start if session.steps and not purpose else None) or 0
        caller = self.root_id if session is self.trace.root else session.id
        exchanges = self._route.of(f"{caller} {purpose}".strip())
        # DSH rounds its times down to the millisecond.
        found = [e for e in reversed(exchanges) if since <= e.start < time + 0.001]
        counted_alike = [e for e in found if usage and e.usage and e.usage.input == usage.input]
        return next(iter(counted_alike or found), None)

    def _event(self, session: Session, event: Data) -> None:
        kind = typed(event["type"], str)
        operation = event.get("surfaceOp", "append")
        if operation != "append" and operation["op"] != "replace":
            raise ValueError("a surface operation of a new kind")
        handlers = self._handlers if operation == "append" else self._replacement_handlers
        if handler := handlers.get(kind):
            handler(session, event["data"], event["time"] / 1000)
        elif kind not in self._handlers:
            self._require_no_event_in(event)
            if kind.startswith("tool/") and any(_CALL_KEYS & o.keys() for o in objects_in(event)):
                raise ValueError("a call or a result of a new kind")

    def _require_no_event_in(self, ignored: Data) -> None:
        """Raise if a notification of a new kind holds events that matter, as a batch would."""
        for each in objects_in(ignored):
            if "data" in each and str(each.get("type")) in self._handlers:
                raise ValueError(f"it holds a {each['type']} event")

    def _fact(self, fact: str, detail: str) -> None:
        """Record a notice of report_facts.mjs: an external subagent, no sandbox or a lost server.

        The last two become the trial's error, unless it already has one.
        """
        if fact == "external-subagent":
            self._external(detail)
        else:
            fault = {"no-sandbox": faults.no_sandbox, "mcp-lost": faults.server_lost}[fact]
            self._fault = self._fault or fault(detail)

    def _catalog(self, session: Session, data: Data, time: float) -> None:
        if data["mode"] == "external" and not self.trace.external_subagents:
            self._external(str(data.get("provider") or "external"))

    def _external(self, name: str) -> None:
        if name not in self.trace.external_subagents:
            self.trace.external_subagents.append(name)

    def _goal(self, session: Session, data: Data, time: float) -> None:
        if session is self.trace.root:
            self.pursues_goal = "goal" in data and data["goal"]["phase"] == "active"

    def _sandbox_mode(self, session: Session, data: Data, time: float) -> None:
        if session is self.trace.root and not session.turns:
            self.sandbox_mode = typed(data["mode"], str)

    def _subagent_start(self, payload: Data) -> None:
        child_id, parent = payload["childSessionId"], self._sessions[payload["parentSessionId"]]
        if child_id not in self._sessions:
            self._sessions[child_id] = Session(id=child_id, parent_id=parent.id, status="running")
            self.trace.sessions.append(self._sessions[child_id])

    def _turn_start(self, session: Session, data: Data, time: float) -> None:
        is_new = session is self.trace.root and len(session.turns) == self._first_of_session
        session.turns.append(Turn(outcome="unfinished", new_session=is_new))
        self._woken.discard(session.id)
        if session.parent_id:
            session.status, session.stop_reason = "running", None

    def _turn_end(self, session: Session, data: Data, time: float) -> None:
        reason, turn = data["reason"], session.turns[-1]
        if reason["kind"] not in _OUTCOMES:
            raise ValueError(f"a turn ended as {reason['kind']}")
        turn.outcome = reason["kind"]
        if turn.outcome == "error":
            turn.error = model_error(reason["error"], self._exchange(session, time))
            if turn.error.code == faults.OVERFLOW and (
                e := self._compaction_faults.get(session.id)
            ):
                message = f"the request to compact an overflowing context failed: {e.message}"
                turn.error = ModelError(code=e.code, message=message)
        if session is self.trace.root and turn.outcome != "completed":
            self.pursues_goal = False
        if turn.outcome == "completed":
            # A renamed event would be ignored, and would leave a gap.
            if any(not (step.replied or step.failed_attempts) for step in turn.steps):
                raise ValueError("a turn completed without the model's reply")
            self._require_calls(session)
        self._calls_due.pop(session.id, None)

    def _require_calls(self, session: Session) -> None:
        """Raise unless each call that the last reply asked for was reported, with its result."""
        if due := self._calls_due.pop(session.id, None):
            answered = Counter(call.id for call in _current_step(session).calls if call.result)
            if Counter(due) - answered:
                raise ValueError("a step ended without the calls that the model asked for")

    def _step_start(self, session: Session, data: Data, time: float) -> None:
        self._require_calls(session)
        session.turns[-1].steps.append(Step(replied=False, ended=False, start=time))
        self.steps += 1
        self.outages.asked(session.id, time)

    def _request_start(self, session: Session, data: Data, time: float) -> None:
        self.outages.asked(session.id, time)

    def _request_context(self, session: Session, data: Data, time: float) -> None:
        if session is self.trace.root and "contextWindow" in data:
            self._window = typed(data["contextWindow"], int)

    def _step_end(self, session: Session, data: Data, time: float) -> None:
        step = _current_step(session)
        step.ended, step.end = True, time
        self.outages.settled(session.id, time)

    def _input(self, session: Session, data: Data, time: float) -> None:
        if data["source"]["kind"] == "runtime-context":
            self._context(session, data, time)
        elif session.turns:
            message = message_of(session.turns[-1], data, time)
            session.turns[-1].inputs.append(message)
            self._requests.told(message)

    def _context(self, session: Session, data: Data, time: float) -> None:
        if session.turns:
            session.turns[-1].context.append(message_of(session.turns[-1], data, time))

    def _system_prompt(self, session: Session, data: Data, time: float) -> None:
        text = text_of(data["message"], "\n")
        if session.system_prompt is None:
            session.system_prompt = text
        elif text:  # An empty prompt only withdraws an earlier change.
            self._context(session, data["message"], time)

    def _tool_change(self, session: Session, data: Data, time: float) -> None:
        message = data["message"]
        lines = [b.get("text") or f"{b['type']}: {b.get('toolName')}" for b in message["content"]]
        content = [{"type": "text", "text": line} for line in lines]
        self._context(session, {**message, "content": content}, time)

    def _header(self, session: Session, data: Data, time: float) -> None:
        if session is self.trace.root:
            self._reply_tokens = (
                data["header"].get("config", {}).get("maxTokens", self._reply_tokens)
            )
        known: list[Any] = session.tool_definitions or []
        definitions = {tool["name"]: tool for tool in known}
        for tool in data["header"].get("tools", []):
            definitions[tool["name"]] = {key: tool[key] for key in _TOOL_KEYS if key in tool}
            names = tool.get("parameters", {}).get("properties", {})
            session.parameters[typed(tool["name"], str)] = [typed(name, str) for name in names]
        session.tools = list(session.parameters)
        session.tool_definitions = list(definitions.values())

    def _reply(self, session: Session, data: Data, time: float) -> None:
        step = _current_step(session)
        step.replied = not data.get("interrupted")
        exchange = self._exchange(session, time, usage=usage_of(data.get("usage")))
        step.usage = self._spend(data.get("usage"), exchange)
        step.reused = bool(exchange and exchange.reused)
        step.request = self._requests.read(session, exchange)
        self._fault = self._fault or faults.cut_fault(self._cuts.read(exchange), self._window)
        self._read.add(exchange)
        self.trace.tokens_missing |= step.replied and step.usage is None
        message = data["message"]
        _say(session, text_of(message, ""), text_of(message, "\n", "reasoning"))
        self.outages.settled(session.id, time)
        if calls := [block for block in message["content"] if block["type"] == "tool-call"]:
            self._calls_due[session.id] = [call["id"] for call in calls]
            self._fault = self._fault or faults.garbled_calls(
                [(call["id"], call["name"]) for call in calls], argument_pieces(data)
            )

    def _failed_attempt(self, session: Session, data: Data, time: float) -> None:
        error, exchange = ModelError(code="UNKNOWN"), self._exchange(session, time)
        self._read.add(exchange)
        for chunk in (record.get("chunk", {}) for record in data.get("stream", [])):
            if chunk.get("type") == "usage":
                spent = self._spend(chunk["usage"], exchange)
                session.overhead = Usage.sum([session.overhead, spent])
            elif chunk.get("type") == "finish" and "failure" in chunk["reason"]:
                error = model_error(chunk["reason"]["failure"], exchange)
        step = _current_step(session)
        step.failed_attempts.append(error)
        text, reasoning = streamed(data, "text-chunks"), streamed(data, "reasoning-chunks")
        if text or reasoning:
            _say(session, text, reasoning)
        if faults.is_models_own(error):
            self.outages.settled(session.id, time)
        else:
            self.outages.failed(session.id, time)

    def _compaction(self, session: Session, data: Data, time: float) -> None:
        self._requests.compacted(session)
        spent = self._spend(data.get("usage"), self._exchange(session, time, _COMPACTION))
        session.overhead = Usage.sum([session.overhead, spent])

    def _compaction_end(self, session: Session, data: Data, time: float) -> None:
        message = typed(data.get("error", ""), str)
        exchange = self._exchange(session, time, _COMPACTION) if message else None
        fault = faults.compaction_fault(message, exchange)
        self._compaction_faults[session.id] = fault
        if fault:
            self.outages.failed(session.id, time)
        self._request_start(session, data, time)

    def _spend(self, counts: Data | None, exchange: Exchange | None) -> Usage | None:
        """Add one request's tokens to the running total, and return them, or None if unknown.

        The gateway's count is preferred to DSH's, since DSH overlooks some tokens.
        """
        reported = usage_of(counts)
        usage = (exchange and exchange.usage) or reported
        if usage:
            self._read.add(exchange)
        self._step_tokens += usage.total if usage else 0
        return usage

    def _job_start(self, session: Session, data: Data, time: float) -> None:
        self.open_jobs[data["jobId"]] = typed(data.get("label", ""), str)

    def _job_end(self, session: Session, data: Data, time: float) -> None:
        self.open_jobs.pop(data["jobId"], None)
        if not in_mid_turn(session):
            self._woken.add(session.id)

    def _hook(self, session: Session, data: Data, time: float) -> None:
        said = data.get("stderrSummary", "")
        session.hooks.append(f"{data['point']}: {data['decision']} {said}".strip())


def in_mid_turn(session: Session) -> bool:
    return bool(session.turns) and session.turns[-1].outcome == "unfinished"


def _current_step(session: Session) -> Step:
    return session.turns[-1].steps[-1]


def _say(session: Session, text: str, reasoning: str) -> None:
    step = _current_step(session)
    asked = [m.text for turn in session.turns for m in turn.inputs if m.source == "user"]
    inline, step.text = split_thinking(text, asked)
    step.reasoning = "\n\n".join(filter(None, (reasoning, inline))) or None
