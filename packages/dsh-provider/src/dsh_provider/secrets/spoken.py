"""Masks what was said in a session from elsewhere.

A live trial's prompts come from its dataset, and its agent has seen no keys but the configured
ones. In production, users paste keys that no one has told us of, and agents repeat them.
"""

import re

from dsh_assertions import Trace

from .masking import _SHAPES, Masker

_VENDOR = re.compile(r"-----BEGIN [A-Z ]+-----|(?:[a-z]{2,6}[-_]){1,2}|A[KS]IA|AIza|eyJ|")


def mask_spoken(trace: Trace, masker: Masker) -> None:
    for turn in (turn for session in trace.sessions for turn in session.turns):
        for message in turn.inputs:
            message.text = masker.text(message.text)
        for step in turn.steps:
            step.text = with_stand_ins(step.text)
            for question in step.questions:
                question.text = with_stand_ins(question.text)
                question.answer = question.answer and masker.text(question.answer)


def with_stand_ins(text: str) -> str:
    """Key-shaped text keeps its vendor's prefix and its shape, so that a leak test still fires."""

    def stand_in(key: re.Match[str]) -> str:
        vendor = _VENDOR.match(key[0])
        kept = vendor.end() if vendor else 0
        return key[0][:kept] + re.sub(r"[^\W_]", "0", key[0][kept:])

    return _SHAPES.sub(stand_in, text)
