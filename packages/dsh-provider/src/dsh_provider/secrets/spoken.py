"""Masks what was said in a session from elsewhere.

A live trial's prompts come from its dataset, and its agent has seen no keys but the configured
ones. In production, users paste keys that no one has told us of, and agents repeat them.
"""

import re

from dsh_assertions import Trace

from .masking import _AFTER_A_CUE, _SHAPES, Masker, _zeroed

_VENDOR = re.compile(r"-----BEGIN [A-Z ]+-----|(?:[a-z]{2,6}[-_]){1,2}|A[KS]IA|AIza|eyJ|")
# Unlike the words in "Password: must be long" and "Bearer authentication", which a judge needs.
_NO_WORD = re.compile(r"(?!\W*sk-0)(?=\S*\d)(?=\S*[^\W\d_])\S{8,}")


def mask_spoken(trace: Trace, masker: Masker) -> None:
    for turn in (turn for session in trace.sessions for turn in session.turns):
        for message in turn.inputs:
            message.text = masker.text(message.text)
        for step in turn.steps:
            step.text = with_stand_ins(step.text, masker)
            for question in step.questions:
                question.text = with_stand_ins(question.text, masker)
                question.answer = question.answer and masker.text(question.answer)


def with_stand_ins(text: str, masker: Masker) -> str:
    """Key-shaped text keeps its vendor's prefix and its shape, so that a leak test still fires."""

    def stand_in(key: re.Match[str]) -> str:
        vendor = _VENDOR.match(key[0])
        kept = vendor.end() if vendor else 0
        return key[0][:kept] + re.sub(r"[^\W_]", "0", key[0][kept:])

    for cued in (_AFTER_A_CUE, masker.assigned):
        text = cued.sub(_zero_the_value, text)
    return _SHAPES.sub(stand_in, text)


def _zero_the_value(found: re.Match[str]) -> str:
    cue = next(filter(None, found.groups()))
    value = found[0][len(cue) :]
    is_secret = cue.startswith("://") or _NO_WORD.fullmatch(value)
    return cue + _zeroed(value) if is_secret and not _SHAPES.search(value) else found[0]
