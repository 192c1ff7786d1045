"""The questions of a logged session. In a live trial they are noted as the user is asked."""

import json
from contextlib import suppress
from typing import Any

from dsh_assertions import Question, Session, ToolCall

from .asking import _as_shown


def note_questions(root: Session) -> None:
    """An answer starts a user turn, so `turn` counts as it would have in a live trial."""
    for step in root.steps:
        for call in step.calls:
            if call.name == "ask_user_question" and call.result and not call.result.is_error:
                # Arguments or a result of another shape leave it a call like any other.
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    step.questions += _questions(call, json.loads(call.result.text)["answers"])


def _questions(call: ToolCall, answers: list[dict[str, Any]]) -> list[Question]:
    said = {
        answer["id"]: ", ".join(filter(None, [*answer.get("selected", []), answer.get("custom")]))
        for answer in answers
    }
    arguments: Any = call.arguments
    return [
        Question(text=_as_shown(asked), answer=said.get(asked["id"]) or None)
        for asked in arguments["questions"]
    ]
