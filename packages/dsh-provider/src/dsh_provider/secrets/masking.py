"""Removes secrets from everything that is stored or shown.

Configured keys are known by value, and are removed everywhere and in any encoding. Other secrets
are recognised by their shape, or by the name that they are assigned to.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from dsh_assertions import Trace
from dsh_assertions.trace import MASK

from .encoded_keys import EncodedKeys

# Each alternative starts with a plain letter, which makes a search much quicker.
_NAMES = (
    r"secret|passw(?:or)?d|passphrase|api[-_]?key|access[-_]?key|private[-_]?key|secret[-_]?key"
    r"|subscription[-_]?key|token|credentials?|authorization|cookie"
)
_SECRET_NAME = re.compile(rf"(?:{_NAMES})$", re.IGNORECASE)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)"
    r"|(?<![\w-])(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|xox[abprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}"
    r"|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    re.DOTALL | re.ASCII,
)
_AFTER_A_PREFIX = re.compile(
    r"(\bBearer )[\w.~+/=-]{8,}|((?i:authorization)\W{1,6}Basic )[\w+/=]{8,}"
    r"|(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)",
    re.ASCII,
)
# Every match of `_AFTER_A_PREFIX` holds one of these, and they are much quicker to find.
_PREFIXES = re.compile("Bearer |Basic |://")
# A bare value that is followed by code, or that names a type, is a program and not a secret.
_ASSIGNED = (
    r"""((?:{names})\\?["']?[ \t]{{0,8}}[:=][ \t]{{0,8}})(?:(\\?["'])[^"'\n\\]+"""
    r"""|(?!(?:None|null|true|false|string|bytes|Bearer|Basic|self)\b)"""
    r"""[^\s"'`,;&()\[\]{{}}<>$=\\]{{4,200}}(?![^\s"'`,;&)\]}}\\]))"""
)
# As in `self.token = token`, `api_key=args.api_key` and `token = next_item`.
_PASSED_ON = re.compile(rf"(?:[a-z_.]*[._])?(?:{_NAMES})", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?=.*[._])[a-z_][a-z_.]*", re.IGNORECASE)
_SHORTEST_FRAGMENT = 8
_LONGEST_REMEMBERED = 200
_VENDOR = re.compile(r"-----BEGIN [A-Z ]+-----|(?:[a-z]{2,6}[-_]){1,2}|A[KS]IA|AIza|eyJ|")
# Unlike the words in "Password: must be long" and "Bearer authentication", which a judge needs.
_NO_WORD = re.compile(r"(?!\W*sk-0)(?=\S*\d)(?=\S*[^\W\d_])\S{8,}")
_LISTS, _SINGLES = ("texts", "args"), ("text", "argumentsDelta")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of plain data, with `change` applied to each text, also to names."""
    if isinstance(value, dict):
        return {map_texts(name, change): map_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def mask_values(text: str, values: Iterable[str]) -> str:
    """Return a text with each of `values` masked, the longest first."""
    for value in sorted(values, key=lambda value: (-len(value), value)):
        text = text.replace(value, MASK)
    return text


def _zeroed_key(key: str) -> str:
    """Return a key with zeros for its letters and digits, apart from a leading `sk-`.

    A test for leaked keys, such as `not-regex: sk-\\w+`, then still fails.
    """
    prefix = "sk-" if key.startswith("sk-") else ""
    return prefix + re.sub(r"[^\W_]", "0", key.removeprefix(prefix))


def _zeroed(disguised: str) -> str:
    """Replace letters and digits with zeros, but keep escapes so that JSON stays valid."""
    return re.sub(r"(\\[nrtux])|[^\W_]", lambda found: found[1] or "0", disguised)


def _replace_after_a_prefix(text: str, change: Callable[[re.Match[str]], str]) -> str:
    """Apply `change` to each secret that its prefix gives away, such as `Bearer abc`."""
    return _AFTER_A_PREFIX.sub(change, text) if _PREFIXES.search(text) else text


def _mask_assigned(found: re.Match[str]) -> str:
    name, quote, value = found[1], found[2] or "", found[0][len(found[1]) :]
    is_code = _PASSED_ON.fullmatch(value) or (name.endswith(" = ") and _IDENTIFIER.fullmatch(value))
    return found[0] if is_code else name + quote + MASK


class Masker:
    """Masks `keys` and other secrets. `names` and dotted `paths` mark further secret arguments.

    `values` are other secrets that are known by value. Unlike keys, they stay in an answer.
    """

    def __init__(
        self,
        keys: Iterable[str],
        names: Iterable[str] = (),
        paths: Iterable[str] = (),
        values: Iterable[str] = (),
    ) -> None:
        self._values = list(values)
        self.keys = sorted(keys, key=lambda key: (-len(key), key))
        self._encoded = EncodedKeys(self.keys)
        self._names = {name.lower() for name in names}
        self._paths = [path.removeprefix("$.").removeprefix("arguments.") for path in paths]
        every_name = "|".join([_NAMES, *map(re.escape, sorted(self._names))])
        self._assigned = re.compile(_ASSIGNED.format(names=every_name), re.IGNORECASE)
        self._lower_case_name = re.compile(every_name)
        # Most texts of a record are the same few names of fields, tools and rules.
        self._short_verbatim = lru_cache(4096)(self._verbatim_text)

    def holds_key(self, content: bytes) -> bool:
        return self._encoded.are_in(content)

    def verbatim(self, value: Any) -> Any:
        """Return a copy of plain data with the configured keys, in any encoding, zeroed out.

        Other secrets stay as they are.
        """
        return map_texts(value, self._verbatim_cached)

    def text(self, text: str) -> str:
        """Return a text with the configured keys, and all that looks like a secret, masked."""
        for key in self.keys:
            text = text.replace(key, MASK)
            if "…" in text:  # A reason may quote a key that it has cut short.
                for size in range(len(key) - 1, _SHORTEST_FRAGMENT - 1, -1):
                    text = text.replace(f"{key[:size]}…", MASK).replace(f"…{key[-size:]}", MASK)
        text = mask_values(self._encoded.replace(text, lambda _: MASK), self._values)
        text = _SHAPES.sub(MASK, text)
        text = _replace_after_a_prefix(text, lambda hit: (hit[1] or hit[2] or hit[3]) + MASK)
        return self.replace_assigned(text, _mask_assigned)

    def likely_secrets(self, text: str) -> list[str]:
        """List the parts of a text that look like a secret, by their shape or by their name."""
        found = [match[0] for match in _SHAPES.finditer(text)]
        for match in (*_AFTER_A_PREFIX.finditer(text), *self._assigned.finditer(text)):
            found.append(match[0].removeprefix("".join(filter(None, match.groups()))))
        return found

    def replace_assigned(self, text: str, change: Callable[[re.Match[str]], str]) -> str:
        """Apply `change` to each assignment to a secret's name, such as `password: abc`."""
        # Most texts hold no such name, and a search that heeds letter case is much quicker.
        may_match = (":" in text or "=" in text) and self._lower_case_name.search(text.lower())
        return self._assigned.sub(change, text) if may_match else text

    def arguments(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        """Mask a tool call's arguments, by their names and paths as well as their texts."""
        if path and value not in (None, "") and not isinstance(value, bool) and self._secret(path):
            return MASK
        if isinstance(value, dict):
            return {self.text(k): self.arguments(item, (*path, k)) for k, item in value.items()}
        if isinstance(value, list):
            return [self.arguments(item, (*path, str(i))) for i, item in enumerate(value)]
        return self.text(value) if isinstance(value, str) else value

    def _verbatim_cached(self, text: str) -> str:
        short = len(text) <= _LONGEST_REMEMBERED
        return self._short_verbatim(text) if short else self._verbatim_text(text)

    def _verbatim_text(self, text: str) -> str:
        for key in self.keys:
            if key in text:
                text = text.replace(key, _zeroed_key(key))
        return self._encoded.replace(text, _zeroed)

    def _secret(self, path: tuple[str, ...]) -> bool:
        named = is_secret_name(path[-1]) or path[-1].lower() in self._names
        return named or any(fnmatchcase(".".join(path), wanted) for wanted in self._paths)


def mask_messages(trace: Trace, masker: Masker) -> None:
    """Mask secrets, in place, in an imported trace's messages, replies and questions.

    A live trial does not need this: its prompts come from the dataset, and its keys are known. In
    production, users paste keys that we do not know, and agents repeat them.
    """
    for turn in (turn for session in trace.sessions for turn in session.turns):
        for message in turn.inputs:
            message.text = masker.text(message.text)
        for step in turn.steps:
            step.text = zero_out_secrets(step.text, masker)
            for question in step.questions:
                question.text = zero_out_secrets(question.text, masker)
                question.answer = question.answer and masker.text(question.answer)


def zero_out_secrets(text: str, masker: Masker) -> str:
    """Replace secrets with zeros. A key keeps its prefix and shape, so a leak test still fails."""

    def stand_in(key: re.Match[str]) -> str:
        vendor = _VENDOR.match(key[0])
        kept = vendor.end() if vendor else 0
        return key[0][:kept] + re.sub(r"[^\W_]", "0", key[0][kept:])

    text = masker.replace_assigned(_replace_after_a_prefix(text, _zero_the_value), _zero_the_value)
    return _SHAPES.sub(stand_in, text)


def _zero_the_value(found: re.Match[str]) -> str:
    cue = next(filter(None, found.groups()))
    value = found[0][len(cue) :]
    is_secret = cue.startswith("://") or _NO_WORD.fullmatch(value)
    return cue + _zeroed(value) if is_secret and not _SHAPES.search(value) else found[0]


def mask_streams(value: Any, masker: Masker) -> None:
    """Mask keys, in place, in raw events that hold a reply as the pieces that it arrived in."""
    if isinstance(value, dict) and isinstance(value.get("stream"), list):
        _mask_stream(value["stream"], masker)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            mask_streams(item, masker)


def _mask_stream(stream: list[Any], masker: Masker) -> None:
    """Mask the configured keys, in place, in the pieces of one streamed reply.

    A key may span several pieces. So those of each block are joined, masked and split again.
    """
    blocks: dict[str, list[tuple[Any, int | str]]] = defaultdict(list)
    for entry in stream:
        entry = entry.get("chunk", entry) if isinstance(entry, dict) else None
        if not isinstance(entry, dict):
            continue
        lists = [entry[name] for name in _LISTS if isinstance(entry.get(name), list)]
        places: list[tuple[Any, Any]] = [(each, n) for each in lists for n in range(len(each))]
        places += [(entry, name) for name in _SINGLES if name in entry]
        blocks[str(entry.get("index"))] += [(at, n) for at, n in places if isinstance(at[n], str)]
    for places in blocks.values():
        whole = "".join(holder[name] for holder, name in places)
        rest = masker.verbatim(whole)
        for number, (holder, name) in enumerate(places, 1) if rest != whole else ():
            size = len(holder[name]) if number < len(places) else len(rest)
            holder[name], rest = rest[:size], rest[size:]
