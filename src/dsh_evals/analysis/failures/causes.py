"""Finds the likely cause of each failed trial, and says it in one line."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar
from zlib import crc32

from dsh_assertions.check import listing

from ...store import TrialKey, TrialResult
from ..tally import grouped
from .clustering import Failure, find_groups
from .evidence import Evidence, Fact, Kind, Line
from .summary import summarise
from .words import Words, has_letters, template

_MOST_FAILURES = 150
_MOST_PASSES = 150
_MOST_REPEATS = 3
_FIRST_WORDS = 6
"""Errors that start with this many equal words may be one cause, whatever follows."""
_Item = TypeVar("_Item")


def by_cause(failed: Sequence[TrialResult], passed: Sequence[TrialResult]) -> dict[TrialKey, str]:
    """Return a summary of each failed trial's likely cause. Trials of one cause get the same.

    The groups are searched for among a sample of the failures. Each other failure joins a group
    whose most telling fact it has. A failure without a group is summarised by its own evidence.
    """
    if not failed:
        return {}
    evidence = [Evidence(result) for result in sorted(failed, key=lambda result: result.key)]
    run = _Run(evidence, passed)
    # The repeats of a case that failed in the same way count once.
    alike = grouped(((each.result.case_id, run.own_fact(each)), each) for each in evidence)
    units = _shuffled((case, unit) for (case, _), unit in alike.items())
    groups = find_groups(list(map(run.failure, units[:_MOST_FAILURES])), run.passed)
    groups.sort(key=lambda group: sum(group.facts[group.best_fact]))
    place = {position: n for n, group in enumerate(groups) for position in group.members}
    for position, unit in enumerate(units[_MOST_FAILURES:], _MOST_FAILURES):
        fitting = (n for n, group in enumerate(groups) if run.has(unit[0], group.best_fact))
        if (number := next(fitting, None)) is not None:
            place[position] = number

    summaries: dict[TrialKey, str] = {}
    divided = grouped((place.get(n, run.own_fact(unit[0])), unit) for n, unit in enumerate(units))
    for key, own in divided.items():
        members = {unit[0]: run.own_sentence(unit[0]) for unit in own[:_MOST_FAILURES]}
        summary = summarise(
            members, groups[key].facts if isinstance(key, int) else {}, len(run.passed)
        )
        summaries |= {each.result.key: summary for unit in own for each in unit}
    return summaries


def _shuffled(items: Iterable[tuple[str, _Item]]) -> list[_Item]:
    """Return the items in an order that looks random, and depends only on their names."""
    ordered = sorted(items, key=lambda pair: (crc32(ascii(pair[0]).encode()), pair[0]))
    return [item for _, item in ordered]


class _Run:
    """Reads the evidence of a trial in the light of the run's other trials."""

    def __init__(self, failed: list[Evidence], passed: Sequence[TrialResult]) -> None:
        by_case = grouped((result.case_id, result) for result in passed)
        sample = _shuffled(by_case.items())[:_MOST_PASSES]
        passes = [
            list(map(Evidence, sorted(own, key=lambda result: result.key)[:_MOST_REPEATS]))
            for own in sample
        ]
        seen = {
            (word, each.result.case_id)
            for each in [*failed, *(each for own in passes for each in own)]
            for line in each.errors
            for word in line.words
        }
        self._cases_with_word = Counter(word for word, _ in seen)
        self._errors: dict[Evidence, dict[Fact, Line]] = {}
        self.passed = [set().union(*map(self.facts, own)) for own in passes]
        """The facts of each case that passed."""
        self._harmless = {fact for own in self.passed for fact in own if fact[0] == Kind.ERROR}

    def facts(self, trial: Evidence) -> set[Fact]:
        return {*trial.statements, *self._error_facts(trial), *trial.phrase_facts()}

    def failure(self, repeats: list[Evidence]) -> Failure:
        """Describe trials of one case that failed in the same way, by the facts that they share."""
        facts = set.intersection(*map(self.facts, repeats[:_MOST_REPEATS]))
        kind, text = self.own_fact(repeats[0])
        error = " ".join(text.split()[:_FIRST_WORDS]) if kind == Kind.ERROR else ""
        return Failure(repeats[0].result.case_id, facts, error)

    def has(self, trial: Evidence, fact: Fact) -> bool:
        if fact[0].is_a_phrase:
            return trial.line_with(fact) is not None
        return fact in self._error_facts(trial) or fact in trial.statements

    def own_fact(self, trial: Evidence) -> Fact:
        """Return the fact that explains a failed trial best when it is read alone."""
        errors = [
            fact
            for fact, line in self._error_facts(trial).items()
            if not line.is_doubtful and fact not in self._harmless
        ]
        statements = [fact for fact in trial.statements if fact[0] < Kind.ERROR]
        if facts := [*statements, *errors]:
            return facts[0]
        unnamed = f"{listing(trial.result.causes, 'The trial')} failed"
        return Kind.SYMPTOM, next((each.sentence for each in trial.symptoms), unnamed)

    def own_sentence(self, trial: Evidence) -> Fact:
        """Return a failed trial's `own_fact` as a sentence, in which an error says what gave it."""
        fact = kind, text = self.own_fact(trial)
        line = self._error_facts(trial).get(fact)
        return (kind, f"{line.lead}: {text}") if line else fact

    def _error_facts(self, trial: Evidence) -> dict[Fact, Line]:
        """Return the fact that each error of a trial gives, with the error."""
        if trial not in self._errors:
            facts = self._errors[trial] = {}
            for line in trial.errors:
                if has_letters(text := self._without_names(line.words)):
                    facts.setdefault((Kind.ERROR, text), line)
        return self._errors[trial]

    def _without_names(self, error: Words) -> str:
        """Return an error with "…" for the few words that far fewer cases have than its others."""
        counts = sorted(self._cases_with_word[word] for word in error)
        fewest = max(2, counts[len(counts) // 2] / 10) if counts else 0
        if 3 * sum(count < fewest for count in counts) > len(counts):
            fewest = 0
        return template(error, lambda word: self._cases_with_word[word] >= fewest)
