"""Runs promptfoo's own assertions on a stored trial, and returns their outcomes."""

import json
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

from dsh_assertions.check import shorten
from dsh_dataset_loader import Assertion, Case
from dsh_dataset_loader.assertion_types import SCRIPTED, TRACED
from dsh_dataset_loader.files import script_path
from dsh_dataset_loader.promptfoo import native_assertion
from dsh_dataset_loader.toolkit import why_unusable
from dsh_provider.replay import Player
from dsh_provider.secrets.masking import Masker

from ...config.candidates import PromptfooOptions
from ...config.judge import EVIDENCE_CHARS, Judge
from ...offered import misspelling
from ...store import Manifest, TrialRecord
from ..case_scripts import ScriptFault, Scripts, scripts_of
from ..decide import Outcome
from ..judge_evidence import EvidenceBlock, evidence_for_judge, qualified, shrinking_blocks
from ..judge_replies import Question
from ..masked_evidence import is_misled, was_misled
from ..nearest import with_nearest_part
from .cli import GradingError
from .evidence import Json, is_certain, response, unknown_in_spans, with_evidence
from .judge_requests import JudgeRequests, token_usage
from .shorter_requests import SHORTENED, as_text, shorter_requests
from .worker import UnansweredError, Workers

_MATCHING_CPU_SECONDS = 10
_LONGEST_TEXT = 10_000
_NO_SCRIPT = Scripts()
_FETCHING_PROVIDERS = ("openai:", "anthropic:", "deepseek:", "openrouter:", "ollama:")
_HARMLESS_ANSWER = "{}"
"""An answer that is valid as text, as JSON, and as code that does nothing in every language."""


@dataclass(frozen=True)
class Answer:
    """Holds a trial in the form in which promptfoo's assertions are given it."""

    case: Case
    record: TrialRecord
    manifest: Manifest
    given: Json
    """The fields that every request about this trial holds."""
    transform_fault: Outcome | None = None
    """The outcome for every assertion, if the case's own `transform` gave no answer."""
    player: Player | None = None
    """Records the requests to a judge, and may answer them from a recording."""


@dataclass(frozen=True)
class PromptfooAssertions:
    """Runs assertions in promptfoo's workers.

    Each method raises `GradingError` if promptfoo does not start, or if `stop` is set.
    """

    workers: Workers
    masker: Masker
    judge: Judge | None
    options: PromptfooOptions
    _schema_refusers: set[str] = field(default_factory=set, repr=False)
    _unsent_settings: set[str] = field(default_factory=set, repr=False)

    @property
    def notes(self) -> list[str]:
        """Return a note for each setting of a judge's `config` that its requests left out."""
        return [
            f"A judge ran without the `{name}` of its `config`, which promptfoo or the endpoint "
            "does not allow for that model. Remove it, or see docs/reference/grading.md."
            for name in sorted(self._unsent_settings)
        ]

    def warm_up(self, cases: Iterable[Case]) -> None:
        """Start the workers that the cases need, since promptfoo takes seconds to load."""
        theirs = [leaf for case in cases for leaf in case.leaves() if not leaf.is_ours]
        for shared in {
            _only_waits_for_a_model(leaf) for leaf in theirs if self.judge or not leaf.needs_model
        }:
            with suppress(GradingError):  # Grading gets the same error, and reports it.
                self.workers.warm_up(shared=shared)

    def answer(self, case: Case, record: TrialRecord, manifest: Manifest, stop: Event) -> Answer:
        """Return a trial in the form that promptfoo's assertions take, with `transform` applied.

        If the transform gives no output, the result holds that fault for every assertion.
        """
        options = case.options.model_dump(exclude_defaults=True, exclude={"provider"})
        test = {"description": case.description, "vars": case.vars, "metadata": case.metadata}
        # Both sides of a leak test get the same stand-in for a key, so that it still matches.
        test = self.masker.verbatim(test | {"options": options})
        whole = response(record, manifest, test["vars"]["prompt"], whole=True)
        given = {"test": test, "response": whole}
        if not (script := case.options.transform or case.options.postprocess):
            return Answer(case, record, manifest, given)
        scripts = Scripts(script)
        request = {"do": "transform", "script": script, **given}
        reply = self._ask_and_find_fault(request, stop, scripts)
        if "output" not in reply:
            fault = self._outcome("transform", "transform", reply, scripts)
            return Answer(case, record, manifest, given, fault)
        given["response"]["output"] = reply["output"]
        return Answer(case, record, manifest, given)

    def run(self, assertion: Assertion, answer: Answer, stop: Event) -> Outcome:
        """Run one of promptfoo's assertions on a trial, and return its outcome.

        The outcome is undecided if the trial lacks evidence that the assertion needs.
        """
        kind, name = assertion.type, assertion.metric or assertion.type
        if fault := answer.transform_fault:
            return replace(fault, type=kind, name=name)
        if why := why_unusable(assertion) or self._missing_evidence(assertion, answer):
            return Outcome.undecided(kind, name, kind, f"undecided: {why}")
        request, scripts = self._request(assertion, answer), Scripts(*scripts_of(assertion))
        judge = self._judge_requests(assertion, [answer], request)
        if assertion.sees:
            reply, block = self._ask_with_evidence(assertion, answer, request, judge, stop)
            outcome = block.qualify(self._outcome(kind, name, reply, scripts))
        else:
            reply = self._ask_and_find_fault(request, stop, scripts, assertion, judge)
            reply, sent = self._ask_until_it_fits(reply, request, stop, assertion, judge)
            gaps = [] if sent is request else [SHORTENED]
            outcome = qualified(self._outcome(kind, name, reply, scripts), gaps, gaps)
            if gap := self._gap_that_matters(assertion, answer, outcome, scripts, stop):
                outcome = Outcome.undecided(kind, name, kind, f"undecided: {gap}")
        said = answer.given["response"]["output"]
        outcome = with_nearest_part(outcome, assertion, said, answer.manifest)
        return judge.add_to(replace(outcome, value=self._value(assertion)))

    def _gap_that_matters(
        self, assertion: Assertion, answer: Answer, found: Outcome, scripts: Scripts, stop: Event
    ) -> str | None:
        """Return why an assertion's outcome cannot be trusted, or None if it can.

        The reason is a misspelt tool or skill name, or a gap in the trace that could change the
        outcome.
        """
        trace, passed = answer.record.attempt.trace, not found.failures
        if not trace or found.doubts:
            return None
        if misspelt := misspelling(assertion, trace, passed=passed):
            return misspelt
        if not (gap := trace.gap()):
            return None

        def holds_for(value: Any) -> bool | None:
            plain = assertion.model_copy(update={"type": assertion.base_type, "value": value})
            result = self._ask(self._request(plain, answer), stop, plain).get("result")
            return result["pass"] if result else None

        matters = scripts.read_calls or not is_certain(assertion, passed, trace, holds_for)
        return gap if matters else None

    def _ask_with_evidence(
        self,
        assertion: Assertion,
        answer: Answer,
        request: Json,
        judge: JudgeRequests,
        stop: Event,
    ) -> tuple[Json, EvidenceBlock]:
        """Have the judge grade a rubric with the evidence that the assertion's `sees` names.

        Returns promptfoo's reply and the evidence that the judge saw. If the endpoint refuses the
        prompt as too long, the judge is asked again with shorter evidence.
        """
        said, case, question = answer.given["response"]["output"], answer.case, judge.question
        del request["assertion"]["sees"]
        for block in shrinking_blocks(
            evidence_for_judge(assertion, answer.record.attempt, self.masker),
            as_text(said),
            self.judge.evidence_chars if self.judge else EVIDENCE_CHARS,
            str(assertion.rubric_prompt or case.options.rubric_prompt or ""),
        ):
            request["response"] = request["response"] | {"output": block.text}
            judge.question = replace(question, agent_text=f"{block.words}\n{question.agent_text}")
            reply = self._ask(request, stop, assertion, judge)
            if "judgeFault" not in reply or not judge.may_be_too_long:
                break
        return reply, block

    def _ask_until_it_fits(
        self, reply: Json, request: Json, stop: Event, assertion: Assertion, judge: JudgeRequests
    ) -> tuple[Json, Json]:
        """If `reply` says that a request was too long, ask with less of what the agent wrote.

        Returns the reply that counts, and its request. If no shorter request gets a verdict, those
        are the given ones. So a script that breaks on the shortened answer fails no agent.
        """
        if "judgeFault" in reply and judge.may_be_too_long:
            for shorter in shorter_requests(self._transformed(request, stop)):
                again = self._ask(shorter, stop, assertion, judge)
                if not again.keys() & {"judgeFault", "scriptFault", "fault", "unanswered"}:
                    return again, shorter
                if not judge.may_be_too_long:
                    break
        return reply, request

    def _transformed(self, request: Json, stop: Event) -> Json:
        """Return a request with its assertion's `transform` applied, which needs the whole answer.

        It stays as it is if it has a `contextTransform`, which reads the answer from before.
        """
        script = request["assertion"].get("transform")
        if not script or request["do"] != "assert" or "contextTransform" in request["assertion"]:
            return request
        asked = {"do": "transform", "script": script}
        reply = self._ask(asked | {key: request[key] for key in ("test", "response")}, stop)
        if "output" not in reply:
            return request
        return request | {
            "assertion": request["assertion"] | {"transform": None},
            "response": request["response"] | {"output": reply["output"]},
        }

    def _missing_evidence(self, assertion: Assertion, answer: Answer) -> str | None:
        """Return why the trial lacks what the assertion needs, or None if it lacks nothing."""
        trace, given = answer.record.attempt.trace, answer.given["response"]
        if assertion.base_type == "cost" and "cost" not in given:
            return "the cost is unknown, for want of a price or of some token counts"
        if assertion.base_type == "finish-reason" and "finishReason" not in given:
            return "the trace does not say how the agent ended"
        if assertion.base_type == "latency" and answer.record.attempt.seconds is None:
            return "the trace does not say how long the agent took"
        if trace is None:
            return None
        if was_misled(assertion, answer.case) or is_misled(assertion, trace, self.masker):
            return "it depends on a secret that promptfoo is not shown"
        return unknown_in_spans(assertion.base_type, trace)

    def _request(self, assertion: Assertion, answer: Answer) -> Json:
        written = self.masker.verbatim(native_assertion(assertion))
        for name in ("weight", "metric"):  # These are for `decide`.
            written.pop(name, None)
        request = {"do": "assert", **answer.given, "assertion": written}
        if assertion.base_type in SCRIPTED or script_path(assertion.value):
            request["script"] = self.masker.verbatim(assertion.value)
        if self.judge and assertion.needs_model:
            request["providers"] = self.judge.providers(answer.case, assertion)
        if not (scripted := bool(scripts_of(assertion))):  # The compact view may be large.
            metadata = {k: v for k, v in request["response"]["metadata"].items() if k != "dsh"}
            request["response"] = request["response"] | {"metadata": metadata}
        trace = answer.record.attempt.trace
        return with_evidence(request, assertion, trace, scripted=scripted) if trace else request

    def select_best(
        self, assertion: Assertion, answers: Sequence[Answer], stop: Event
    ) -> list[Outcome]:
        """Have the judge pick the best of the answers, and return an outcome for each."""
        outputs = [answer.given["response"]["output"] for answer in answers]
        request = self._request(assertion, answers[0]) | {"do": "selectBest", "outputs": outputs}
        request["criteria"] = self.masker.verbatim(assertion.value)
        judge = self._judge_requests(assertion, answers, request)
        reply = self._ask(request, stop, assertion, judge)
        reply, sent = self._ask_until_it_fits(reply, request, stop, assertion, judge)
        each = [{"result": r} for r in reply.get("results", [])] or [reply] * len(answers)
        kind, name = assertion.type, assertion.metric or assertion.type
        outcomes = []
        for result, whole, shown in zip(each, outputs, sent["outputs"], strict=True):
            gaps = [] if shown is whole else [SHORTENED]
            outcome = qualified(self._outcome(kind, name, result), gaps, gaps)
            outcomes.append(judge.add_to(replace(outcome, value=self._value(assertion))))
        return outcomes

    def try_judge(self, provider: Json, stop: Event) -> Outcome:
        """Have a judge grade an answer that is plainly right, and return the outcome as a test."""
        rubric = Assertion(type="llm-rubric", value="Says hello.")
        request = {
            "do": "assert",
            "test": {"vars": {}, "options": {}},
            "response": {"prompt": "Greet me.", "output": "Hello there!"},
            "assertion": native_assertion(rubric),
            "providers": {"text": provider},
        }
        judge = JudgeRequests(Question(rubric.type), provider, self.masker, self._schema_refusers)
        reply = self._ask(request, stop, rubric, judge)
        return self._outcome(rubric.type, rubric.type, reply)

    def _judge_requests(
        self, assertion: Assertion, answers: Sequence[Answer], request: Json
    ) -> JudgeRequests:
        case = answers[0].case
        return JudgeRequests(
            _question(assertion, answers),
            request.get("providers", {}).get("text", {}),
            self.masker,
            self._schema_refusers,
            has_own_prompt=bool(assertion.rubric_prompt or case.options.rubric_prompt),
            player=answers[0].player,
        )

    def _ask_and_find_fault(
        self,
        request: Json,
        stop: Event,
        scripts: Scripts,
        assertion: Assertion | None = None,
        judge: JudgeRequests | None = None,
    ) -> Json:
        """Send a request to promptfoo and return its reply, or a fail if the answer broke it.

        A request that breaks is sent again with a harmless answer in place of the agent's. If that
        one works, the agent's answer was at fault. Requests to a judge or a webhook are not
        repeated.
        """
        # What an answer does to Node's globals must not reach the next trial.
        then_close = scripts.run_code and _runs_in_node(assertion, request)
        reply = self._ask(request, stop, assertion, judge, then_close=then_close)
        waits = assertion and (assertion.needs_model or assertion.base_type == "webhook")
        why = reply.get("fault") or (scripts.run_code and _undecided_cause(reply, scripts))
        if waits or not why:
            return reply
        harmless = request | {"response": request["response"] | {"output": _HARMLESS_ANSWER}}
        if assertion and "fault" in reply:  # The handler must get that very answer.
            harmless["assertion"] = request["assertion"] | {"transform": None}
        control = self._ask(harmless, stop, assertion)
        # Only a result shows that the handler works, since a script may fail before it runs.
        if "fault" in control or _undecided_cause(control, scripts):
            return reply
        if "fault" in reply and "result" not in control:
            return reply
        return {"result": {"pass": False, "score": 0, "reason": f"it broke on this answer: {why}"}}

    def _ask(
        self,
        request: Json,
        stop: Event,
        assertion: Assertion | None = None,
        judge: JudgeRequests | None = None,
        *,
        then_close: bool = False,
    ) -> Json:
        """Send a request to a promptfoo worker, and return its reply.

        If the worker dies or misses the assertion's deadline, or the judge cannot be used, the
        reply holds the reason under `unanswered` or `judgeFault`. `then_close` ends the worker
        afterwards.
        """
        if judge:
            judge.may_be_too_long = False
        player = judge and judge.player
        if (
            player
            and player.is_offline
            and not all(map(_uses_gateway, request.get("providers", {}).values()))
        ):
            return {"judgeFault": "its provider bypasses the gateway, and this run is offline"}
        shared = bool(assertion and _only_waits_for_a_model(assertion))
        seconds, cpu = self.options.script_seconds, None
        if assertion and assertion.needs_model:
            seconds = self.options.judge_seconds
            stop.wait(self.options.delay / 1000)
        elif assertion and not scripts_of(assertion):
            cpu = _MATCHING_CPU_SECONDS
        try:
            lease = nullcontext(self.workers.shared()) if shared else self.workers.exclusive(stop)
            with lease as node:
                respond = judge.next_step if judge else dict
                replayer = player.replayer("judge") if player else None
                reply = node.ask(request, stop, respond, seconds, cpu, replayer)
                exchanges = reply.pop("exchanges")
                if judge:
                    if cut := judge.note(exchanges):
                        reply = {"judgeFault": f"{cut}; give the server a larger window"}
                    self._unsent_settings.update(judge.unsent_settings())
                if then_close:
                    node.close()
                return reply
        except UnansweredError as error:
            return {"judgeFault" if shared else "unanswered": str(error)}

    def _outcome(self, kind: str, name: str, reply: Json, scripts: Scripts = _NO_SCRIPT) -> Outcome:
        """Convert promptfoo's reply to an outcome: passed, failed or undecided.

        The reply's fields say whose fault a failure is. Its text plays no part.
        """
        result = reply.get("result") or {}
        if "scriptFault" in reply:
            fault = ScriptFault.model_validate(reply["scriptFault"])
            said = self._text(fault.message)
            said = f"Transform failed: {said}" if fault.role == "transform" else said
            if fault.fails_the_agent(scripts):
                return Outcome.decided(kind, name, False, 0, said)
            return Outcome.undecided(kind, name, "ASSERTION", f"{name}: {said}")
        if "judgeFault" in reply or (result.get("metadata") or {}).get("graderError"):
            why = self.masker.text(self._text(reply.get("judgeFault") or result.get("reason")))
            return Outcome.undecided(kind, name, "JUDGE", f"the judge gave no verdict: {why}")
        if not isinstance(result.get("score"), int | float):
            why = self._text(reply.get("fault") or reply.get("unanswered") or "it gave no score")
            return Outcome.undecided(kind, name, "ASSERTION", f"{name}: {why}")
        reason = self._text(result.get("reason"))
        return replace(
            Outcome.decided(kind, name, bool(result.get("pass")), result["score"], reason),
            named_scores={
                self._text(metric): score
                for metric, score in (result.get("namedScores") or {}).items()
                if isinstance(score, int | float)
            },
            judge_usage=token_usage(result.get("tokensUsed") or {}),
            details=tuple(
                self._outcome(kind, name, {"result": part})
                for part in result.get("componentResults") or []
            ),
        )

    def _value(self, assertion: Assertion) -> str:
        """Return the assertion's value as reports show it. A script is named without its folder."""
        value = assertion.value
        if script := script_path(value):
            return str(value).replace(f"{script.parent}/", "")
        return self._text(value if isinstance(value, str | None) else json.dumps(value))

    def _text(self, text: Any) -> str:
        return shorten(self.masker.verbatim(str(text or "")), _LONGEST_TEXT)


def _undecided_cause(reply: Json, scripts: Scripts) -> str | None:
    """Return why a user's script gave no verdict, from promptfoo's reply.

    Returns None if it gave one, or if its fault is already known to fail the agent.
    """
    if "scriptFault" not in reply:
        return reply.get("unanswered")
    fault = ScriptFault.model_validate(reply["scriptFault"])
    return None if fault.fails_the_agent(scripts) else fault.message


def _runs_in_node(assertion: Assertion | None, request: Json) -> bool:
    outside = assertion and assertion.base_type in ("python", "ruby") and assertion.value
    return any(
        file.suffix not in (".py", ".rb") if (file := script_path(script)) else script != outside
        for script in (scripts_of(assertion) if assertion else [request["script"]])
    )


def _uses_gateway(provider: Json) -> bool:
    """Return whether a provider is known to send all of its requests with `fetch`."""
    return provider["id"].startswith(_FETCHING_PROVIDERS) and not provider["config"].get("tls")


def _only_waits_for_a_model(assertion: Assertion) -> bool:
    return assertion.needs_model and not scripts_of(assertion)


def _question(assertion: Assertion, answers: Sequence[Answer]) -> Question:
    if not assertion.needs_model:
        return Question(assertion.base_type)
    case, attempts = answers[0].case, [answer.record.attempt for answer in answers]
    words = [attempt.answer for attempt in attempts]
    if assertion.base_type in TRACED:
        calls = [call for each in attempts if each.trace for call in each.trace.calls()]
        words += [json.dumps(call.arguments, ensure_ascii=False) for call in calls]
    if assertion.base_type == "conversation-relevance":
        turns = [turn for each in attempts if each.trace for turn in each.trace.root.turns]
        words += [step.text for turn in turns for step in turn.steps]
    sets = [each for each in case.assertions if assertion in (each.members or ())]
    return Question(
        assertion.base_type,
        agent_text="\n".join(words),
        negated=assertion.type != assertion.base_type,
        threshold=assertion.threshold,
        score_counts=case.threshold is not None
        or any(each.threshold is not None for each in sets)
        or any(each.type == "max-score" for each in case.assertions),
        choices=tuple(as_text(each.given["response"]["output"]) for each in answers),
    )
