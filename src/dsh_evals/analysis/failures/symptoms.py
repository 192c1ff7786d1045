"""Says in one sentence what a failed assertion saw, in words that other trials can share."""

import json
import re
from contextlib import suppress
from posixpath import basename
from typing import NamedTuple

from dsh_assertions.check import listing, shorten

from ...store import Problem, TrialResult
from ..tally import without_turn

_TOOL_RULE = re.compile(r"dsh\.tool\.\w+\.(\w+)\.?(.*?)(?:\.(\d+))?", re.DOTALL)
_FILES_RULE = re.compile(r"dsh\.files\.(\w+)\.?(.*)", re.DOTALL)
_ON_THE_TEXT = re.compile(r"(not-)?i?contains(-all|-any)?|equals|regex|starts-with")
_NO_SUCH_FILE = re.compile(r"(?i)no such file")
_PATH = re.compile(r"(?<![\w./~@+-])[\w./~@+-]*\w")
_FILE_BANS = {
    "unchanged": "changed files that must stay as they are",
    "onlyChanged": "changed more files than it may",
    "absent": "left files that must be absent",
}
_TOOL_RULES = {
    "allowed": "called a tool that is not allowed",
    "forbidden": "called {}, which a case forbids",
    "forbiddenArguments": "called {} with forbidden arguments",
    "maximumCalls": "called {} too often",
    "after": "called {} too early",
    "required": "did not call {} as required",
    "minimumCalls": "did not call {} as required",
    "arguments": "did not call {} with the expected arguments",
    "sequence": "did not call the tools in the expected order",
}


class Symptom(NamedTuple):
    """Describes one way in which a trial failed."""

    sentence: str
    """What went wrong, without the values of the case."""
    detail: str = ""
    """What the case asked for, such as the expected text."""
    has_a_reason: bool = False
    """Whether the problem's text says more than that, as a judge's or a script's does."""

    def __str__(self) -> str:
        return f"{self.sentence}: {self.detail}" if self.detail else self.sentence


def symptom_of(problem: Problem, result: TrialResult) -> Symptom:
    """Describe one problem of a failed trial by the rule or the assertion that found it."""
    cause, assertion = without_turn(problem.cause), result.assertion_of(problem)
    kind, value = (assertion.type, assertion.value) if assertion else (cause, "")
    if rule := _TOOL_RULE.fullmatch(cause):
        wording = _TOOL_RULES[rule[1]].format(rule[2]) if rule[1] in _TOOL_RULES else ""
        detail = _pattern(value, rule[1], rule[3])
        return Symptom(f"The agent {wording}" if wording else f"{cause} failed", detail)
    if rule := _FILES_RULE.match(cause):
        paths = listing(problem.paths, empty="")
        if rule[1] in _FILE_BANS:
            return Symptom(f"The agent {_FILE_BANS[rule[1]]}", paths)
        if _missing_paths(problem):
            return Symptom("An expected file is missing", shorten(rule[2]))
        return Symptom("A file lacks the expected text", paths)
    if cause.startswith("dsh.command."):
        return Symptom("The case's command failed", shorten(_command(value)))
    if on_the_text := _ON_THE_TEXT.fullmatch(kind):
        wording = "has forbidden text" if on_the_text[1] else "lacks the expected text"
        return Symptom(f"The answer {wording}", shorten(value))
    detail = "" if cause.startswith("dsh.") else shorten(value)
    return Symptom(f"{cause} failed", detail, has_a_reason=cause != "threshold")


def known_mistakes(result: TrialResult) -> list[str]:
    """Return a sentence for each common mistake of agents that a failed trial shows."""
    failed = filter(None, map(result.assertion_of, result.problems))
    is_wrapped = any(_is_wrapped(result.output, each.type, each.value) for each in failed)
    found = {
        "The agent put other text or a code fence around its answer": is_wrapped,
        "The agent wrote an expected file to another folder": _has_misplaced_a_file(result),
    }
    return [sentence for sentence, holds in found.items() if holds]


def unwanted_paths(result: TrialResult) -> set[str]:
    """Return the paths whose change or absence a `files` rule of a trial objects to."""
    paths: set[str] = set()
    for problem in result.problems:
        rule = _FILES_RULE.match(without_turn(problem.cause))
        paths.update(problem.paths if rule and rule[1] in _FILE_BANS else _missing_paths(problem))
    return paths


def _missing_paths(problem: Problem) -> list[str]:
    """Return the paths that a rule or a program may have looked for and not found."""
    if rule := _FILES_RULE.match(without_turn(problem.cause)):
        is_missing = rule[1] == "exists" or _NO_SUCH_FILE.search(problem.text)
        return [rule[2]] if is_missing else []
    lines = filter(_NO_SUCH_FILE.search, problem.text.splitlines())
    return [path for line in lines for path in _PATH.findall(line)]


def _has_misplaced_a_file(result: TrialResult) -> bool:
    """Return whether the agent added a file with the name of a missing one, in another folder."""
    added = [path for path, change in result.changed_files.items() if change == "added"]
    return any(
        basename(path) == basename(wanted) and wanted.removeprefix("./") != path
        for problem in (result.problems if added else ())
        for wanted in _missing_paths(problem)
        for path in added
        if not (wanted.startswith("/") and wanted.endswith(f"/{path}"))
    )


def _is_wrapped(answer: str, kind: str, expected: str) -> bool:
    """Return whether a part of the answer is what an assertion wants the whole answer to be."""
    if kind == "equals" and expected.strip() and answer != expected:
        return bool(re.search(rf"(?<![\w.-]){re.escape(expected)}(?!\.?\w)", answer))
    if kind == "starts-with" and expected.strip():
        return f"\n{expected}" in answer
    if kind == "is-json" and (start := re.search(r"[{\[]", answer)):
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(answer, start.start())[1]
            return answer[start.start() : end] != answer.strip()
    return False


def _command(config: str) -> str:
    """Return the shell command in a `command` assertion's JSON config, or else an empty string."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(config)["run"])
    return ""


def _pattern(config: str, rule: str, position: str | None) -> str:
    """Return the argument values that one `toolBehavior` rule names, as a short text.

    It is empty if the assertion's JSON `config` has no such rule.
    """
    with suppress(ValueError, LookupError, TypeError):
        pattern = json.loads(config)[rule][int(position or "")]
        wanted = {**pattern.get("contains", {}), **pattern.get("matches", {})}
        return shorten(", ".join(f"{name} {value}" for name, value in wanted.items()))
    return ""
