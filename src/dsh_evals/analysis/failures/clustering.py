"""Divides failed trials into the groups that the facts they share explain best.

A fact points to a cause if several failed trials have it, and few other trials do. Each possible
group gets a score, which is roughly the log of the odds against its facts meeting by chance. The
search looks for the division with the highest total. A set of trials is an integer, with one bit
for each trial.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from math import exp, lgamma, log, sqrt
from typing import NamedTuple, TypeVar

from .evidence import Fact, Kind

# The weights and costs were fitted to runs with planted causes. See docs/reference/reports.md.
_WEIGHTS = {
    Kind.REFUSAL: 3000,
    Kind.STOP: 30,
    Kind.MISTAKE: 60,
    Kind.ERROR: 10,
    Kind.UNWANTED_CHANGE: 6,
    Kind.ANSWER_FORM: 2,
    Kind.CHANGE: 1.6,
    # The facts of one kind of phrase share its weight.
    Kind.ERROR_PHRASE: 200,
    Kind.REASON_PHRASE: 600,
    Kind.CALL_PHRASE: 800,
    Kind.ASSERTION_PHRASE: 40,
    Kind.PHRASE: 300,
    Kind.ANSWER_PHRASE: 10,
}
_GROUP_COST = 7
"""What each group takes from the total, so that one cause is not split over its symptoms."""
_SECOND_ERROR_COST = 1.5
"""What a group pays for each further error that recurs in it, which suggests another cause."""
_OUTSIDER_COST = 0.5
_GAIN_OF_MORE_FACTS = 0.3
_UNSEEN_TRIALS, _UNSEEN_PHRASES = 4, 20
"""These are added to the counts, so that a tiny run has something to compare with."""
_FEW_FAILURES = 20
_MOST_PATTERNS = 120

_Key = TypeVar("_Key", bound=Hashable)


class Failure(NamedTuple):
    """Holds what the search knows about one failed trial."""

    case_id: str
    facts: set[Fact]
    error: str
    """The start of the error that explains it when it is read alone. It may be empty."""


class CountsOutside(NamedTuple):
    """Counts the trials outside a group that have one of its facts."""

    failed: int
    passed: int


class Group(NamedTuple):
    """Holds a group of failed trials that the search found."""

    members: list[int]
    """The positions of its trials."""
    facts: dict[Fact, CountsOutside]
    """The facts that they all have, the most telling first."""

    @property
    def best_fact(self) -> Fact:
        return next(iter(self.facts))


class _Pattern(NamedTuple):
    """Holds the facts of one kind that the same failed trials and as many passes have."""

    trials: int
    passes: int
    kind: Kind
    facts: list[Fact]


def find_groups(failed: Sequence[Failure], passed: Sequence[set[Fact]]) -> list[Group]:
    """Return the groups of failed trials that share telling facts. Some trials may be in none.

    `passed` has the facts of each case that passed.
    """
    search = _Search(failed, passed)
    return [search.described(group) for group in search.best_division()]


class _Search:
    """Scores possible groups of failed trials, and searches for the best division into groups."""

    def __init__(self, failed: Sequence[Failure], passed: Sequence[set[Fact]]) -> None:
        self._failed = len(failed)
        self._total = len(failed) + len(passed) + _UNSEEN_TRIALS
        self.score = cache(self._score)
        passes = Counter(fact for facts in passed for fact in facts)
        holders = _holders(each.facts for each in failed)
        of_case = _holders([each.case_id] for each in failed)
        self._case_of = [of_case[each.case_id] for each in failed]
        errors = _holders([each.error] if each.error else [] for each in failed)
        self._recurring_errors = list(filter(self._spans_cases, errors.values()))
        # The more words there are, the likelier it is that some trials share one by chance.
        self._vocabulary = Counter(kind for kind, _ in holders.keys() | passes.keys())
        alike = defaultdict(list)
        for fact, trials in holders.items():
            # A fact explains nothing if half of the passing cases have it too.
            if self._spans_cases(trials) and 2 * passes[fact] < max(len(passed), 1):
                alike[trials, passes[fact], fact[0]].append(fact)
        patterns = [_Pattern(*key, sorted(alike[key])) for key in sorted(alike)]
        patterns.sort(key=lambda pattern: -self._log_odds(pattern, pattern.trials))
        self._patterns = patterns[:_MOST_PATTERNS]
        self._candidates = sorted({pattern.trials for pattern in self._patterns})

    def best_division(self) -> list[int]:
        """Start from a greedy division, and swap in other groups while that raises its total."""
        best = self._completed([])
        while True:
            swaps = (
                self._completed([new, *(group for group in best if not group & new)])
                for new in self._candidates
                if self.score(new) > 0 and new not in best
            )
            other = max(swaps, key=self._total_score, default=best)
            if self._total_score(other) <= self._total_score(best) + 1e-9:
                return best
            best = other

    def described(self, group: int) -> Group:
        """Return a group's trials, and the facts that they share."""
        shared = sorted(self._shared(group), key=lambda pattern: -self._log_odds(pattern, group))
        return Group(
            members=[position for position in range(self._failed) if group >> position & 1],
            facts={
                fact: CountsOutside((pattern.trials & ~group).bit_count(), pattern.passes)
                for pattern in shared
                for fact in pattern.facts
            },
        )

    def _completed(self, groups: list[int]) -> list[int]:
        """Add groups to a division until no group of the remaining trials scores above zero."""
        free, options = ~sum(groups), set(self._candidates)
        while options := {
            rest for each in options if (rest := each & free) and self.score(rest) > 0
        }:
            # The square root lets a small, sure group go before a large, vague one.
            best = max(options, key=lambda each: (self.score(each) / sqrt(each.bit_count()), each))
            groups, free = [*groups, best], free & ~best
        return groups

    def _total_score(self, groups: list[int]) -> float:
        return sum(map(self.score, groups))

    def _spans_cases(self, trials: int) -> bool:
        return bool(trials & ~self._case_of[trials.bit_length() - 1])

    def _shared(self, group: int) -> list[_Pattern]:
        return [pattern for pattern in self._patterns if pattern.trials & group == group]

    def _score(self, group: int) -> float:
        """Return the log of the odds that a group has one cause, by its best fact of each kind."""
        if not self._spans_cases(group):
            return 0
        best: dict[Kind, float] = {}
        for pattern in self._shared(group):
            odds = self._log_odds(pattern, group)
            best[pattern.kind] = max(odds, best.get(pattern.kind, odds))
        top = max(best.values())
        errors = sum((trials & group).bit_count() > 1 for trials in self._recurring_errors)
        cost = _GROUP_COST + _SECOND_ERROR_COST * max(errors - 1, 0)
        return top + log(sum(exp(odds - top) for odds in best.values())) - cost

    def _log_odds(self, pattern: _Pattern, group: int) -> float:
        """Return the log of the odds against all of a group having a pattern's facts by chance.

        One is added for each trial, since a trial without a group needs a cause of its own.
        """
        size, others = group.bit_count(), (pattern.trials & ~group).bit_count()
        outside = others + pattern.passes
        odds = _log_choose(self._total, size + outside) - _log_choose(self._total - size, outside)
        odds -= _OUTSIDER_COST * (sqrt(pattern.passes) + sqrt(others))
        odds += log(_WEIGHTS[pattern.kind]) + _GAIN_OF_MORE_FACTS * log(len(pattern.facts))
        if pattern.kind.shows_a_problem and not pattern.passes:
            return odds + size
        # Many failures allow many possible groups. So a group counts by its share of them.
        scale = min(1, _FEW_FAILURES / self._failed)
        odds -= _log_choose(self._failed, size) - _log_choose(self._failed * scale, size * scale)
        if pattern.kind.is_a_phrase:
            odds -= log(self._vocabulary[pattern.kind] + _UNSEEN_PHRASES)
        return odds + size * scale


def _holders(trials: Iterable[Iterable[_Key]]) -> dict[_Key, int]:
    """Return the set of trials that has each key, from the keys of each trial."""
    holders: dict[_Key, int] = defaultdict(int)
    for position, keys in enumerate(trials):
        for key in keys:
            holders[key] |= 1 << position
    return holders


def _log_choose(total: float, chosen: float) -> float:
    """Return the log of the binomial coefficient."""
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
