"""Sends a task's user turns in one or more new sessions, within its limits."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from deepseek_harness import Notification

from ..clock import switch
from ..errors import TrialError
from ..gateway import Route, Span, covered_seconds
from ..spec.candidate import Limits
from ..users import User
from . import faults
from .asking import ANSWER, ASK, respond
from .events import EventReader, in_mid_turn
from .payloads import storable
from .runtime import Runtime
from .skills import REPORT, require_offered
from .spending import time_of

# DSH says nothing when it gives up on a goal, and otherwise starts the next round at once.
_GOAL_PATIENCE_SECONDS = 10
_GOAL_POLL_SECONDS = 0.02


class _LimitError(Exception):
    def __init__(self, name: str, amount: str = "", *, reason: str = "") -> None:
        super().__init__(reason or f"stopped at its limit of {amount} (limits.{name})")
        self.name = name


class _Used(NamedTuple):
    seconds: float = 0
    steps: int = 0
    tokens: int = 0


@contextmanager
def _noted_in(spans: list[Span]) -> Iterator[None]:
    since = time.time()
    try:
        yield
    finally:
        spans.append((since, time.time()))


def _new_session_id() -> str:
    return f"trial-{uuid.uuid4().hex}"


class Conversation:
    """Runs one dialogue. Its events stay in `reader`, however the dialogue ends."""

    def __init__(
        self,
        limits: Limits,
        route: Route,
        *,
        keep_events: bool = False,
        permission_mode: str | None = None,
        skills: Sequence[Path] = (),
        new_sessions: Collection[int] = (),
        step_limits: Sequence[Limits] = (),
    ) -> None:
        """Set up a dialogue with the agent, which `limits` end.

        DSH must start in `permission_mode`, and must offer the `skills`. With `step_limits`, each
        turn has limits of its own, and the user goes on however it ends.
        """
        self.reader = EventReader(_new_session_id(), route)
        self._unconfirmed_skills, self._new_sessions = skills, new_sessions
        self.events: list[dict[str, Any]] | None = [] if keep_events else None
        self.limit: str | None = None
        """The name of the limit that was reached."""
        self.seconds = 0.0
        """The agent's time."""
        self.waited_seconds = 0.0
        """How long rate limits held back the agent's requests."""
        self.warnings: list[str] = []
        self.at_rest = False
        """Whether the runtime could take another trial, as far as the events tell."""
        self._limits, self._permission_mode = limits, permission_mode
        self._step_limits = step_limits
        self._used_before = _Used()
        """What the earlier steps used, which does not count towards this step's limits."""
        self._route = route
        self._start, self._steady_start = time.time(), time.monotonic()
        self._with_user: list[Span] = []
        self._between_rounds: list[Span] = []

    def play(
        self,
        runtime: Runtime,
        user: User,
        during_first_step: Callable[[], None] = lambda: None,
        restart: Callable[[Runtime], Runtime] = lambda runtime: runtime,
    ) -> None:
        """Send the user's turns to the agent until the user has no more, or the agent cannot go on.

        The trace, the agent's time and any limit reached are kept on this object. Raises
        `TrialError` when the outcome says nothing about the agent. `during_first_step` is called
        again and again until the first step is over. `restart` gives the runtime for a follow-up
        that opens a new session.
        """

        def watch() -> None:
            if self.reader.steps <= 1:
                during_first_step()
            self._require_within_limits()

        def listen(notification: Notification) -> None:
            self._listen(notification)
            if notification.method == ASK:
                with _noted_in(self._with_user):
                    runtime.tell(ANSWER, respond(notification.payload, trace, user))

        trace = self.reader.trace
        switch("runtime")
        try:
            with ExitStack() as session:
                say = session.enter_context(runtime.session(trace.root.id, listen, watch))
                said: list[str] = []
                while (text := self._next_turn(user, said)) is not None:
                    if len(said) - 1 in self._new_sessions:
                        session.close()
                        runtime = self._restarted(runtime, restart)
                        self.reader.continue_in(new_id := _new_session_id())
                        say = session.enter_context(runtime.session(new_id, listen, watch))
                    said.append(text)
                    if self._step_limits:
                        self._send_step(say, text, self._step_limits[len(said) - 1])
                        runtime.keep_services()
                    else:
                        self._send_turn(say, text)
                        if trace.root.turns[-1].outcome != "completed":
                            break
                    if self.reader.outside_fault():
                        break
        except _LimitError as reached:
            self.limit, trace.limit = reached.name, str(reached)
        finally:
            self.seconds = self._agent_seconds()
            self._divide_time()
            self.waited_seconds = self._route.held_seconds()
            self.reader.count_other_requests()
            self._route.forget()
            self._warn_of_uncounted_replies()
            self.warnings += self.reader.cut_warnings()
        runtime.require_plugins()
        fault = self.reader.outside_fault()
        sound = fault is None or fault.code in faults.REFUSALS
        self.at_rest = sound and not (self.limit or self.reader.pursues_goal)
        if fault:
            raise fault

    def _restarted(self, runtime: Runtime, restart: Callable[[Runtime], Runtime]) -> Runtime:
        """Restart the runtime for a new session, and return the new runtime.

        If it cannot start after the agent has called a tool, raise `_LimitError`, which fails the
        agent. The same launch has just started, so the cause lies in what the agent left behind.
        """
        try:
            with _noted_in(self._between_rounds):
                return restart(runtime)
        except TrialError as error:
            if error.code not in ("RUNTIME_START", "PLUGIN_START") or not self.reader.trace.calls():
                raise
            reason = f"left files with which no new session starts: {error}"
            raise _LimitError("runtime", reason=reason) from error

    def _next_turn(self, user: User, said: list[str]) -> str | None:
        with _noted_in(self._with_user):
            try:
                text = user.next_turn(self.reader.trace, said)
            except TrialError:  # The user had an error, but the agent's turn is complete.
                if said:
                    user.turn_ended(self.reader.trace)
                raise
            if said and text is not None:
                user.turn_ended(self.reader.trace)
            return text

    def _send_step(self, say: Callable[[str | None], None], text: str, limits: Limits) -> None:
        """Send the prompt of a Harbor step, and wait until the agent stops.

        A reached limit is recorded in the trace. It ends this step, but not the dialogue.
        """
        reader, self._limits = self.reader, limits
        self._used_before = _Used(self._agent_seconds(), reader.steps, reader.tokens)
        try:
            self._send_turn(say, text)
        except _LimitError as reached:
            self.limit, reader.trace.limit = reached.name, str(reached)
            for session in reader.trace.sessions:
                reader.outages.settled(session.id, time.time())

    def _send_turn(self, say: Callable[[str | None], None], text: str) -> None:
        trace = self.reader.trace
        turns = len(trace.root.turns)
        cut_off = {session.id for session in trace.sessions[1:] if in_mid_turn(session)}
        say(text)
        self._wait_until_idle(say)
        self._require_within_limits()
        sessions = [session for session in trace.sessions if session.id not in cut_off]
        if any(map(in_mid_turn, sessions)) or len(trace.root.turns) == turns:
            raise TrialError("UNKNOWN_EVENT", "DSH did not report a whole turn; use the pinned DSH")

    def _wait_until_idle(self, say: Callable[[str | None], None]) -> None:
        """Wait until no session is working and no goal is open, while enforcing the limits.

        DSH also reports idle between the rounds of a goal, and just before a job wakes a session.
        If DSH starts no further round for a goal, add a warning and return.
        """
        reader, heard, last_heard = self.reader, None, time.monotonic()
        while reader.may_go_on or reader.pursues_goal:
            if heard != reader.notifications:
                heard, last_heard = reader.notifications, time.monotonic()
            elif not reader.pursues_goal:
                return
            elif time.monotonic() - last_heard > _GOAL_PATIENCE_SECONDS:
                self.warnings.append("DSH started no further round for the goal that is still open")
                return
            else:
                with _noted_in(self._between_rounds):
                    time.sleep(_GOAL_POLL_SECONDS)
            say(None)
            self._require_within_limits()

    def _listen(self, notification: Notification) -> None:
        if self.events is not None:
            payload = storable(notification.payload)
            self.events.append({"method": notification.method, "payload": payload})
        self.reader.feed(notification.method, notification.payload)
        if notification.method == REPORT:  # Only the first counts. Later, the agent has acted.
            skills, self._unconfirmed_skills = self._unconfirmed_skills, ()
            require_offered(skills, notification.payload)
        found, wanted = self.reader.sandbox_mode, self._permission_mode
        if found and wanted and found != wanted:
            raise faults.other_mode(found, wanted)
        self._require_within_counts()

    def _require_within_counts(self) -> None:
        if self.reader.steps - self._used_before.steps > self._limits.steps:
            raise _LimitError("steps", f"{self._limits.steps:,} steps")
        if (most := self._limits.tokens) and self.reader.tokens - self._used_before.tokens > most:
            raise _LimitError("tokens", f"{most:,} tokens")

    def _require_within_limits(self) -> None:
        self._require_within_counts()
        if self._agent_seconds() - self._used_before.seconds > self._limits.seconds:
            raise _LimitError("seconds", f"{self._limits.seconds:g} seconds")

    def _agent_seconds(self) -> float:
        """Return the agent's seconds so far, without waits for the user, DSH or a failing endpoint.

        Waits for rate limits are left out too. A recorded reply counts for as long as the model
        took to write it.
        """
        passed, now = time.monotonic() - self._steady_start, time.time()
        pauses = [*self._with_user, *self._between_rounds]
        lost = [*self._route.waits(now), *self.reader.outages.spans(now), *pauses]
        return (
            max(passed - covered_seconds(lost, since=self._start), 0)
            + self._route.skipped_seconds()
        )

    def _divide_time(self) -> None:
        """Split the conversation's time among the trial clock's phases, and begin `cleanUp`."""
        now, exchanges = time.time(), self._route.exchanges.copy()
        outages, whole = self.reader.outages.spans(now), (self._start, now)
        switch("cleanUp", time_of(self.reader.trace, exchanges, outages, self._with_user, whole))

    def _warn_of_uncounted_replies(self) -> None:
        sessions = self.reader.trace.sessions
        replies = [step for session in sessions for step in session.steps if step.replied]
        uncounted = sum(step.usage is None for step in replies)
        if uncounted and self._limits.tokens:
            self.warnings.append(
                f"limits.tokens could not be enforced: the endpoint gave no token counts for "
                f"{uncounted} of {len(replies)} replies"
            )
