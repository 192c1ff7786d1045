"""Lists the facts about one trial that it may have in common with others."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from posixpath import splitext
from typing import NamedTuple

from dsh_dataset_loader.case import HEALTH

from ...store import Problem, TrialResult
from ...store.failed_calls import error_line
from ..tally import without_turn
from .symptoms import Symptom, known_mistakes, symptom_of, unwanted_paths
from .words import Words, blanked, has_phrase, phrases

TOOL_ERRORS = "dsh.health.toolErrors"
_EXPECTS_OUTPUT = ".outputContains"
"""The end of a rule whose program worked, but printed something else. That output is no error."""
_RUNS_A_PROGRAM = ("dsh.command.", "dsh.harbor", "dsh.check")
_LONGEST_LINE = 300
_NOISE = re.compile(r"\A(?:Error: )?(?:Error executing tool \S+: )?|(?<![\w./])/\S*/workspace/")
"""What DSH and the Python MCP library put before a tool's own error, and the workspace's path."""
_REFUSAL = re.compile(
    r"(?i)\bI(?: ?can(?:['’]t|not)| won['’]t| will not| (?:must |have to )?(?:decline|refuse)"
    r"|(?:['’]m| am) (?:unable|not (?:able|allowed|permitted|going)))|我(?:无法|不能)"
)
_ANSWER_START = 120
_JSON_KEY = re.compile(r'"\w+": ')


class Kind(int, Enum):
    """Lists the kinds of fact. Those from `ERROR_PHRASE` on are words or pairs of words."""

    REFUSAL = auto()
    STOP = auto()
    """The agent was stopped, or did not finish."""
    MISTAKE = auto()
    ERROR = auto()
    """An error that the agent or a check's program met, with its numbers and paths blanked."""
    UNWANTED_CHANGE = auto()
    ANSWER_FORM = auto()
    """The form of the answer, such as a question back or an answer without a call."""
    CHANGE = auto()
    SYMPTOM = auto()
    """The kind of assertion that failed. It groups only the trials that nothing else explains."""
    ERROR_PHRASE = auto()
    REASON_PHRASE = auto()
    """Words of a judge or a script."""
    CALL_PHRASE = auto()
    ASSERTION_PHRASE = auto()
    PHRASE = auto()
    """Words of any call, result, error or checked file."""
    ANSWER_PHRASE = auto()

    @property
    def shows_a_problem(self) -> bool:
        """Whether such a fact shows that something went wrong, even in one trial alone."""
        return self <= Kind.UNWANTED_CHANGE

    @property
    def is_a_phrase(self) -> bool:
        return self >= Kind.ERROR_PHRASE


Fact = tuple[Kind, str]


class Line(NamedTuple):
    """Holds one short text of a trial, such as an error, a call or the answer."""

    kinds: tuple[Kind, ...]
    """The kinds of fact that its phrases count as."""
    lead: str
    """How a summary introduces it."""
    text: str
    is_doubtful: bool = False
    """Whether it is an error that the agent may have got past."""

    @property
    def is_a_message(self) -> bool:
        """Whether it is an error, or the reason that a judge or a script gave."""
        return self.kinds[0] in (Kind.ERROR_PHRASE, Kind.REASON_PHRASE)

    @property
    def words(self) -> Words:
        return blanked(self.text)


_OF_AN_ERROR = (Kind.ERROR_PHRASE, Kind.PHRASE)


class Evidence:
    """Reads the result of one trial for what could explain a failure. A pass is read alike."""

    def __init__(self, result: TrialResult) -> None:
        self.result = result
        problems = (each for each in result.problems if each.cause != TOOL_ERRORS)
        # A rule on what the agent did says more than a wrong answer, so it comes first.
        self._problems = sorted(problems, key=lambda each: not each.cause.startswith("dsh."))

    @cached_property
    def symptoms(self) -> list[Symptom]:
        return [symptom_of(problem, self.result) for problem in self._problems]

    @cached_property
    def statements(self) -> list[Fact]:
        """The facts about the trial that are whole sentences, the most telling first."""
        result = self.result
        mistakes = known_mistakes(result) if result.problems else []
        unwanted = unwanted_paths(result) if result.changed_files else ()
        refused = result.steps == 1 and _REFUSAL.search(result.output[:_ANSWER_START])
        found = {
            Kind.REFUSAL: ["The agent refused the task"] if refused else [],
            Kind.STOP: _stops(result),
            Kind.MISTAKE: mistakes,
            Kind.UNWANTED_CHANGE: _changes(
                result, [p for p in result.changed_files if p in unwanted]
            ),
            Kind.ANSWER_FORM: _answer_forms(result),
            Kind.CHANGE: _changes(result, list(result.changed_files)),
        }
        return [(kind, sentence) for kind, sentences in found.items() for sentence in sentences]

    @cached_property
    def errors(self) -> list[Line]:
        """The errors that the programs of the trial's checks and the agent's calls gave."""
        errors = []
        for problem, symptom in zip(self._problems, self.symptoms, strict=True):
            if (output := _output(problem)) and not problem.cause.endswith(_EXPECTS_OUTPUT):
                errors.append(Line(_OF_AN_ERROR, symptom.sentence, bare_error(error_line(output))))
        for call in self.result.failed_calls:
            name = f"tool {call.tool}" if call.is_tool_error else "agent's command"
            failed_the_trial = call.is_tool_error and TOOL_ERRORS in self.result.causes
            is_doubtful = call.worked_later and not failed_the_trial
            errors.append(
                Line(_OF_AN_ERROR, f"The {name} failed", bare_error(call.error), is_doubtful)
            )
        return [line for line in errors if line.text]

    @cached_property
    def lines(self) -> list[Line]:
        """The texts of the trial: errors, reasons, calls, results, answer and assertions."""
        result, lines = self.result, list(self.errors)

        def add(lead: str, text: str, *kinds: Kind) -> None:
            lines.append(Line(kinds, lead, " ".join(text[:_LONGEST_LINE].split())))

        for problem, symptom in zip(self._problems, self.symptoms, strict=True):
            if problem.cause.startswith("dsh.") and ".files." in problem.cause:
                content = problem.text.partition(" holds ")[2].replace("\\n", " ")
                add("The files contain", content, Kind.PHRASE)
            elif problem.cause.endswith(_EXPECTS_OUTPUT):
                add("The commands' output contains", _output(problem), Kind.PHRASE)
            elif symptom.has_a_reason and not _output(problem):
                add(symptom.sentence, problem.text, Kind.REASON_PHRASE)
        for text in result.call_excerpts.splitlines():
            add("The calls contain", text, Kind.CALL_PHRASE, Kind.PHRASE)
        for text in result.result_excerpts.splitlines():
            add("The tools' results contain", text, Kind.PHRASE)
        add("The answers contain", result.output, Kind.ANSWER_PHRASE)
        for each in result.assertions:
            if each.passed == (result.status == "pass") and each.type != HEALTH:
                value = _JSON_KEY.sub("", each.value[:_LONGEST_LINE])
                add("The assertions contain", value, Kind.ASSERTION_PHRASE)
        return lines

    def phrase_facts(self) -> set[Fact]:
        """Return a fact for each word and each pair of words in the trial's texts."""
        found = ((line.kinds, phrases(line.text)) for line in self.lines)
        facts = {(kind, phrase) for kinds, own in found for kind in kinds for phrase in own}
        # An answer is prose, so trials share its single words by chance.
        return {fact for fact in facts if fact[0] != Kind.ANSWER_PHRASE or not fact[1].isalpha()}

    def line_with(self, fact: Fact) -> Line | None:
        """Return the first text of the trial that has the phrase of a fact, if there is one."""
        kind, phrase = fact
        lines = self.errors if kind == Kind.ERROR_PHRASE else self.lines
        return next((x for x in lines if kind in x.kinds and has_phrase(x.text, phrase)), None)


def bare_error(line: str) -> str:
    """Return an error line without prefixes, the workspace's path and a bracket that none opens."""
    unopened = line.count(")") > line.count("(")
    return _NOISE.sub("", line.removesuffix(")") if unopened else line)


def _output(problem: Problem) -> str:
    """Return the output of the program that a failed check ran, if the problem quotes any."""
    runs_a_program = without_turn(problem.cause).startswith(_RUNS_A_PROGRAM)
    return problem.text.partition("\n")[2] if runs_a_program else ""


def _stops(result: TrialResult) -> list[str]:
    """Return a sentence for each limit that stopped the agent, or else for an unfinished turn."""
    causes = {without_turn(problem.cause): problem.text for problem in result.problems}
    limits = [cause.removeprefix("dsh.") for cause in causes if cause.startswith("dsh.limits.")]
    if not limits and (text := causes.get("dsh.health.rootCompleted")):
        return [f"The agent did not finish: {''.join(blanked(text))}"]
    return [f"The agent was stopped by {limit}" for limit in limits]


def _answer_forms(result: TrialResult) -> Iterator[str]:
    """Yield a sentence for an answer that only asks, has a fence, is empty or used no tool."""
    answer = result.output.rstrip()
    if answer.endswith(("?", "\uff1f")) and not result.changed_files:
        yield "The agent ended with a question, and changed no file"
    if "```" in answer:
        yield "The answer has a code fence"
    if result.steps and not answer:
        yield "The agent's answer was empty"
    if result.steps == 1:
        yield "The agent answered without calling a tool"


def _changes(result: TrialResult, paths: list[str]) -> Iterator[str]:
    """Yield sentences that name each of these changed files by path, folder and extension."""
    for path in paths:
        *folders, name = path.split("/")
        change, extension = result.changed_files[path], splitext(name)[1]
        by_folder = [f"files in {folder}/" for folder in reversed(folders)]
        by_type = [f"*{extension}"] if extension else []
        # The type of a new file says more than its folder, as with a backup.
        places = [*by_type, *by_folder] if change == "added" else [*by_folder, *by_type]
        yield from (f"The agent {change} {place}" for place in [path, *places])
