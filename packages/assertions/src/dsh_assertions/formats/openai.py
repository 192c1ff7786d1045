"""Reads OpenAI's Chat Completions messages."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, JsonValue

from ..trace import Step, ToolCall, ToolResult, Trace, Usage
from .conversation import Conversation, read_messages
from .parsing import Content, Part, Shape, parse_arguments, text_of

_HINT = "this reads Chat Completions messages; for Anthropic's, use from_anthropic"
_PARTS = {"text", "refusal", "image_url", "input_audio", "file", "thinking"}
_OUTCOMES = {"stop": "completed", "length": "max-tokens", "content_filter": "content-filter"}


class _Function(Shape):
    name: str
    arguments: JsonValue = None


class _Custom(Shape):
    name: str
    input: str


class _Call(Shape):
    id: str | None = None
    function: _Function | None = None
    custom: _Custom | None = None


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = []
    refusal: str | None = None
    annotations: list[Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: _Function | None = None
    name: str | None = None


class _Choice(Shape):
    message: _Message
    finish_reason: str | None = None


class _PromptDetails(Shape):
    cached_tokens: int | None = None


class _Usage(Shape):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _PromptDetails | None = None


class _Completion(Shape):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None


def from_openai(messages: Iterable[object], tools: Iterable[object] | None = None) -> Trace:
    """Read a conversation of dicts or SDK objects. `tools` are definitions or names.

    A whole `ChatCompletion`, or its choice, may stand for an assistant message. Only then is it
    known how a turn ended. Whether a tool failed is never known.
    """
    return read_messages(messages, tools, _read)


def _read(item: dict[str, Any], conversation: Conversation) -> None:
    choice, usage = _unwrap(item)
    message = choice.message
    if unknown := [part.type for part in message.content if part.type not in _PARTS]:
        raise ValueError(f"unknown content part `{unknown[0]}`; {_HINT}")
    if message.role == "assistant":
        message.refuse_unread_calls(_HINT)
        conversation.reply(Step(text=_said(message), calls=_calls(message), usage=usage))
        conversation.stop(_OUTCOMES.get(choice.finish_reason or ""))
        if any(note.type == "url_citation" for note in message.annotations or []):
            conversation.session.complete = False  # The server searched, and lists no call.
    elif message.tool_calls or message.function_call:
        raise ValueError(f"a {message.role} message cannot call tools")
    elif message.role == "user":
        conversation.hear(text_of(message.content))
    elif message.role in ("tool", "function"):
        call_id = message.tool_call_id if message.role == "tool" else message.name
        conversation.answer(call_id or "", ToolResult(text=text_of(message.content)))


def _unwrap(item: dict[str, Any]) -> tuple[_Choice, Usage | None]:
    if "choices" in item:
        completion = _Completion.model_validate(item)
        return completion.choices[0], _tokens(completion.usage) if completion.usage else None
    if "role" in item:
        return _Choice(message=_Message.model_validate(item)), None
    if "message" in item:
        return _Choice.model_validate(item), None
    raise ValueError(f"no `role`; {_HINT}")


def _tokens(usage: _Usage) -> Usage:
    cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else None
    return Usage(input=usage.prompt_tokens, cached=cached or 0, output=usage.completion_tokens)


def _said(message: _Message) -> str:
    refusals = [str(getattr(part, "refusal", "")) for part in message.content]
    return text_of(message.content, "") or message.refusal or "".join(refusals)


def _calls(message: _Message) -> list[ToolCall]:
    calls = list(message.tool_calls or [])
    if legacy := message.function_call:  # It has no id: its result names the function.
        calls.append(_Call(id=legacy.name, function=legacy))
    return [_call(call) for call in calls]


def _call(call: _Call) -> ToolCall:
    if call.function:
        arguments = parse_arguments(call.function.arguments)
        return ToolCall(id=call.id or "", name=call.function.name, arguments=arguments)
    if call.custom:
        arguments = {"input": call.custom.input}
        return ToolCall(id=call.id or "", name=call.custom.name, arguments=arguments)
    raise ValueError(f"a tool call has neither `function` nor `custom`; {_HINT}")
