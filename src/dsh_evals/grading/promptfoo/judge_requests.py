"""Decides which requests a judge is sent for each question that promptfoo asks it.

`js/judge.cjs` makes the requests, since promptfoo knows how to call every kind of provider.
"""

import json
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dsh_assertions import Usage
from dsh_assertions.check import shorten
from dsh_provider.gateway import Cut, CutFinder, Exchange
from dsh_provider.replay import Player
from dsh_provider.secrets.masking import Masker

from ..decide import Outcome
from ..judge_replies import NoVerdictError, Question, read_reply, verdict_schema, without_thinking
from .evidence import Json

# With these HTTP statuses, the same request without a schema would fail too. 0 is no response.
_NOT_ABOUT_THE_SCHEMA = {0, 401, 402, 403, 408, 429, 502, 503, 504, 529}
# Endpoints refuse a prompt that is too long with one of these.
_MAY_BE_TOO_LONG = (400, 413, 422)
# promptfoo leaves these out for some models, and the gateway does if the endpoint refuses them.
_SAMPLING = ("temperature", "top_p")
_MAY_BE_LEFT_OUT = (*_SAMPLING, "reasoning_effort")
_CAPS = ("max_tokens", "max_completion_tokens")
_LONGEST_STORED_REPLY = 10_000
_LONGEST_QUOTED_REPLY = 2000

_Steps = Generator[Json, Json, Json]
"""Yields each request for the judge, is sent each response, and returns the result."""


@dataclass
class JudgeRequests:
    """Drives the requests to a judge for one assertion, and collects their replies and tokens."""

    question: Question
    provider: Json
    masker: Masker
    schema_refusers: set[str]
    """The providers that have refused a schema. All assertions of a run share this set."""
    has_own_prompt: bool = False
    """Whether the user wrote the prompt. It then sets the format of the first reply."""
    player: Player | None = None
    exchanges: list[Exchange] = field(default_factory=list)
    """What the gateway saw. It has none for a provider that does not use `fetch`."""
    may_be_too_long: bool = False
    """Whether the endpoint cut the last prompt, or refused it as it does one that is too long."""
    _replies: list[str] = field(default_factory=list)
    _usage: Usage | None = None
    _calls: dict[int, _Steps] = field(default_factory=dict)

    def next_step(self, message: Json) -> Json:
        """Return the next step in questioning a judge, in reply to a message from `judge.cjs`.

        The message is a new question or the judge's response. The step is a `prompt` to send, the
        `verdict`, or an `error`.
        """
        try:
            if "response" in message:
                return self._calls[message["call"]].send(message["response"])
            self._calls[message["call"]] = steps = self._get_verdict(message)
            return next(steps)
        except StopIteration as end:
            return dict(end.value)

    def note(self, exchanges: list[Exchange]) -> Cut | None:
        """Record the gateway's exchanges for one question to the judge.

        Returns where the endpoint cut the prompt short, or None if it did not.
        """
        self.exchanges += exchanges
        finder = CutFinder()
        for exchange in exchanges:
            finder.read(exchange)
        # Only the gateway sees the status of a request for an embedding or a moderation.
        refused = not self._calls and any(e.status in _MAY_BE_TOO_LONG for e in exchanges)
        self.may_be_too_long |= refused or finder.cut is not None
        return finder.cut

    def unsent_settings(self) -> Iterator[str]:
        """Yield the settings of the provider's `config` that its model did not get as written."""
        config = self.provider.get("config", {})
        written = config | (config.get("passthrough") or {})
        for exchange in (each for each in self.exchanges if not each.error):
            sent = exchange.sent or written
            if exchange.api == "openai-responses":
                yield from (n for n in _SAMPLING if n in written and n not in sent)
            elif exchange.api in ("openai-completions", "anthropic-messages"):
                cap = next((sent[name] for name in _CAPS if name in sent), None)
                yield from (n for n in _MAY_BE_LEFT_OUT if n in written and n not in sent)
                yield from (n for n in _CAPS if n in written and cap != written[n])

    def add_to(self, outcome: Outcome) -> Outcome:
        """Return the outcome with the judge's replies and the tokens of every request."""
        seen = Usage.sum(exchange.usage for exchange in self.exchanges)
        usage = seen or Usage.sum([outcome.judge_usage, self._usage])
        if seen and any(exchange.is_uncounted for exchange in self.exchanges):
            usage = None
        return replace(outcome, judge_usage=usage, judge_replies=tuple(self._replies))

    def _get_verdict(self, asked: Json) -> _Steps:
        """Yield the prompts that ask a judge one question, and return its `verdict` or an `error`.

        If the first reply has no clear verdict, a second prompt asks for the verdict alone. Each
        reply is kept, masked, for the report.
        """
        messages = _messages(prompt := asked["prompt"])
        if all(message.get("role") == "system" for message in messages):
            # Anthropic's API and some chat templates refuse a prompt with no user's message.
            messages[-1] |= {"role": "user"}
            prompt = json.dumps(messages)
        question = replace(
            self.question,
            label=asked["label"],
            prompt="\n".join(str(message.get("content")) for message in messages),
            agent_text=f"{self.question.agent_text}\n{asked['shown']}",
            choices=tuple(asked.get("statements") or self.question.choices),
        )
        schema = None if self.has_own_prompt else verdict_schema(question, with_reason=True)
        for _ in range(2):
            response = yield from self._send(prompt, schema)
            if "error" in response:
                return {"error": response["error"]}
            reply = self.masker.verbatim(response["text"])
            self._replies.append(shorten(self.masker.text(response["text"]), _LONGEST_STORED_REPLY))
            try:
                if response["cutOff"]:
                    raise NoVerdictError(
                        "it ran out of tokens or was cut off; set or raise its max_tokens"
                    )
                return {"verdict": read_reply(question, reply)}
            except NoVerdictError as error:
                problem, said = str(error), without_thinking(reply, question)
            schema = verdict_schema(question, with_reason=False)
            prompt = _follow_up(messages, said, schema)
        return {"error": f"{problem}; it said: {shorten(said, 500)}"}

    def _send(self, prompt: str, schema: Json | None) -> _Steps:
        """Yield the request that sends a judge one prompt, and return the judge's response.

        The request has the JSON schema, unless this judge has refused one before. If it fails with
        the schema, it is repeated without, and a success then is remembered as a refusal. The
        response's tokens and HTTP status are recorded.
        """
        judge = json.dumps(self.provider, sort_keys=True)
        if schema is None or judge in self.schema_refusers:
            response = yield {"prompt": prompt}
        else:
            named = {"name": "verdict", "strict": True, "schema": schema}
            response_format = {"type": "json_schema", "json_schema": named}
            response = yield {"prompt": prompt, "responseFormat": response_format}
            if (
                "error" in response
                and (status := response.get("status")) not in _NOT_ABOUT_THE_SCHEMA
            ):
                response = yield {"prompt": prompt}
                if "error" not in response and status != 500:  # That fault may have been temporary.
                    self.schema_refusers.add(judge)
        self.may_be_too_long = response.get("status") in _MAY_BE_TOO_LONG
        self._usage = Usage.sum([self._usage, token_usage(response.get("tokens") or {})])
        return response


def token_usage(tokens: Json) -> Usage | None:
    """Convert promptfoo's token counts to a `Usage`, or None if they are all zero."""
    names = {"input": "prompt", "cached": "cached", "output": "completion"}
    counts = {ours: tokens.get(theirs) for ours, theirs in names.items()}
    usage = Usage(**{name: n for name, n in counts.items() if isinstance(n, int)})
    return usage if usage.total else None


def _messages(prompt: str) -> list[Json]:
    """Return the chat messages of a prompt, which is either their JSON or one plain text."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(prompt)
        if isinstance(parsed, list) and parsed and all(isinstance(each, dict) for each in parsed):
            return parsed
    return [{"role": "user", "content": prompt}]


def _follow_up(messages: list[Json], reply: str, schema: Json | None) -> str:
    """Return the prompt that continues the conversation and asks for the verdict alone."""
    request = "Reply again, briefly, and only in the format that was asked for."
    if schema:
        keys = ", ".join(f'"{key}" ({_describe(s)})' for key, s in schema["properties"].items())
        request = f"Now give your own verdict alone. Reply only with one JSON object with: {keys}."
    # Some chat templates need a user's message before the assistant's.
    *earlier, last = messages
    follow_up = [
        last | {"role": "user"} if last.get("role") == "system" else last,
        {"role": "assistant", "content": shorten(reply, _LONGEST_QUOTED_REPLY) or "(no reply)"},
        {"role": "user", "content": request},
    ]
    return json.dumps([*earlier, *follow_up])


def _describe(schema: Json) -> str:
    if "items" in schema:
        return f"a list, each item {_describe(schema['items'])}"
    if "maximum" in schema:
        return f"{schema['minimum']} to {schema['maximum']}"
    return " or ".join(map(json.dumps, schema.get("enum", ()))) or f"a {schema['type']}"
