"""Says in one line what the trials of a failure group have in common."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter

from dsh_assertions.check import shorten

from ...text import plural
from .clustering import CountsOutside
from .evidence import Evidence, Fact, Kind
from .words import has_letters, quote, template

_DOUBT = " (the causes may differ)"
_MOST_FACTS = 40
_LONGEST_QUOTE = 100


def summarise(
    members: Mapping[Evidence, Fact], shared: Mapping[Fact, CountsOutside], passes: int
) -> str:
    """Return the summary of a group of failed trials.

    `members` gives what explains each trial best when it is read alone. `shared` has the facts that
    the search found in all of them. `passes` is the number of passing cases that it compared.
    """
    (kind, sentence), count = Counter(members.values()).most_common(1)[0]
    if kind.shows_a_problem and count == len(members):
        return sentence
    few = min(map(sum, shared.values()), default=0) + len(members) // 3
    first = next(iter(members))
    # A trial's own order names a changed file before its folder and its extension.
    facts = dict.fromkeys([*first.statements, *shared])
    telling = [fact for fact in facts if fact in shared and sum(shared[fact]) <= few]
    telling = sorted((fact for fact in telling if fact[0] != Kind.ERROR), key=itemgetter(0))
    faults = (text for own, text in telling if own.shows_a_problem)
    if fault := next(faults, "") or _common_message(members, telling):
        return fault
    if kind.shows_a_problem and 2 * count > len(members):
        return f"{sentence} (in most of these trials)"
    symptom, is_exact = _common_symptom(members, sentence)
    if is_exact:
        telling = [f for f in telling if f[0] != Kind.ASSERTION_PHRASE and f[1] not in symptom]
    if not telling or (is_exact and not passes):
        is_sure = is_exact or len({each.result.case_id for each in members}) == 1
        return symptom if is_sure else symptom + _DOUBT
    fact, observation = _observation(first, telling, shared)
    contrast = f" (seen in {shared[fact].passed} of {plural(passes, 'passing case')})"
    return f"{symptom.removesuffix('.')}. {observation}{contrast if passes else _DOUBT}"


def _common_message(members: Collection[Evidence], telling: list[Fact]) -> str:
    """Return the trials' error or reason, if they share at least half of its words."""
    fact = next((f for f in telling if f[0] in (Kind.ERROR_PHRASE, Kind.REASON_PHRASE)), None)
    lines = [line for each in members if fact and (line := each.line_with(fact))]
    if not lines:
        return ""
    common = set(lines[0].words).intersection(*(line.words for line in lines))
    message = template(lines[0].words, common.__contains__)
    says_enough = has_letters(message) and 2 * len(common) >= len(set(lines[0].words))
    return f"{lines[0].lead}: {message}" if says_enough else ""


def _common_symptom(members: Collection[Evidence], fallback: str) -> tuple[str, bool]:
    """Return the most exact symptom that most of the trials show, and whether it has a detail."""
    exact = Counter(symptom for each in members for symptom in dict.fromkeys(each.symptoms))
    vague = Counter(s for each in members for s in dict.fromkeys(x.sentence for x in each.symptoms))
    if shared := [s for s, count in exact.items() if count == len(members) and s.detail]:
        return str(shared[0]), True
    sentence, count = vague.most_common(1)[0] if vague else (fallback, len(members))
    return sentence if count == len(members) else f"{sentence}, among other failures", False


def _observation(trial: Evidence, telling: list[Fact], shared: Iterable[Fact]) -> tuple[Fact, str]:
    """Return the one of a group's telling facts that says most to a reader, and a sentence on it.

    That is a habit or a changed file, or else the longest passage of the trial's texts. The wording
    of the answers comes last.
    """
    phrases = {text for kind, text in shared if kind.is_a_phrase}

    def ranked(fact: Fact) -> tuple[int, int, Fact, str]:
        kind, text = fact
        if (line := trial.line_with(fact) if kind.is_a_phrase else None) is None:
            return 2, -telling.index(fact), fact, text
        passage = quote(line.text, text, phrases)
        lead = "The messages contain" if line.is_a_message else line.lead
        sentence = f"{lead} “{shorten(passage, _LONGEST_QUOTE)}”"
        return (0 if kind == Kind.ANSWER_PHRASE else 1), len(passage), fact, sentence

    return max(map(ranked, telling[:_MOST_FACTS]))[2:]
