"""Splits texts into words, and blanks the parts that differ from trial to trial."""

import re
from collections.abc import Callable, Container
from functools import lru_cache
from itertools import groupby, pairwise

BLANK = "…"
_QUOTED = r"""(?a:(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)(?!\w))|“[^”]*”"""
_COLLECTION = r"[\[{](?:[^\[\]{}]|[\[{][^\[\]{}]*[\]}])*[\]}](?!\S)"
_UNSPACED = r"\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""
_WORDS = re.compile(rf" ?(?:{_QUOTED}|{_COLLECTION}|[^ {_UNSPACED}]+|\S)")
_LETTER = rf"[^\W{_UNSPACED}]"
_QUOTED_PATH = r"""(?<=["'`“])[\w~@+-]*[./][\w./~@+-]*\w(?=["'`”])"""
_NAME = re.compile(rf"{_QUOTED_PATH}|(?:{_LETTER}|[./~@+-])*{_LETTER}")
# A number, an id, a path or a file's name. A status such as 503 and a name such as sqlite3 stay.
_VARYING = re.compile(r"(?![A-Za-z_]{2,}\d\Z).*\d|.*/|.*\.[a-z]{1,4}\Z")
_STATUS = re.compile(r"(?i)\b(?:http|status|code) \Z")
_MCP_TOOL = re.compile(r"\b(mcp__[\w-]+?__)[\w-]+")
_MOST_WORDS = 32

# A flag, a word, a Chinese character, a code fence, an unreadable byte, or the form of a date.
_TERM = re.compile(
    rf"(?<![\w-])--?[A-Za-z][A-Za-z-]*|[^\W\d{_UNSPACED}]{{2,}}|[\u3040-\u9fff]|```|\ufffd"
    r"|(?<!\d)\d+(?:[/:.,-]\d+){2,}"
)
_STOP_WORDS = {"the", "and", "for", "not", "are", "was", "has", "with", "this", "that", "from"}
_NINES = str.maketrans("012345678", "9" * 9)
_LONGEST_QUOTE = 12

Words = tuple[str, ...]
"""Each word has the space before it, if it had one."""


@lru_cache(4096)
def blanked(text: str) -> Words:
    """Return the first words of a text, with "…" in place of its numbers, ids and paths.

    A quotation, a list or a mapping is one word.
    """

    def blank(name: re.Match[str]) -> str:
        is_status = _STATUS.search(name.string[max(name.start() - 8, 0) : name.start()])
        return BLANK if _VARYING.match(name[0]) and not is_status else name[0]

    text = _NAME.sub(blank, _MCP_TOOL.sub(rf"\1{BLANK}", text[:400]))
    words = _WORDS.findall(" ".join(text.split()))
    return (*words[:_MOST_WORDS], *[f" {BLANK}"] * (len(words) > _MOST_WORDS))


def template(words: Words, is_kept: Callable[[str], bool]) -> str:
    """Join the words of a message, with one "…" in place of each run of words that is not kept."""
    parts = []
    for keeps, run in groupby(words, lambda word: word.strip() != BLANK and is_kept(word)):
        text = "".join(run)
        parts.append(text if keeps else " " * text.startswith(" ") + BLANK)
    return "".join(parts)


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def phrases(text: str) -> set[str]:
    """Return the words of a text, and each pair of neighbouring words.

    Short or very common words count only in pairs. Numbers are left out, but a date gives its
    form, such as 99/99/9999.
    """
    terms = _TERM.findall(text.translate(_NINES))
    return {*filter(_stands_alone, terms), *map(" ".join, pairwise(terms))}


def has_phrase(text: str, phrase: str) -> bool:
    """Return whether a phrase is one of the `phrases` of a text."""
    return phrase.partition(" ")[0] in text.translate(_NINES) and phrase in phrases(text)


def quote(text: str, phrase: str, shared: Container[str]) -> str:
    """Return the passage of a text that has a phrase, widened while its phrases are `shared`."""
    terms = list(_TERM.finditer(text.translate(_NINES)))
    pairs = [f"{left[0]} {right[0]}" for left, right in pairwise(terms)]
    first = (pairs if " " in phrase else [term[0] for term in terms]).index(phrase)
    last = first + (" " in phrase)
    while first and last - first < _LONGEST_QUOTE // 2 and pairs[first - 1] in shared:
        first -= 1
    while last < len(pairs) and last - first < _LONGEST_QUOTE and pairs[last] in shared:
        last += 1
    return text[terms[first].start() : terms[last].end()]


def _stands_alone(term: str) -> bool:
    return (len(term) > 2 and term.lower() not in _STOP_WORDS) or term[0] in "-\ufffd"
