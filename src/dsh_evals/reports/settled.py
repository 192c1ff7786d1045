"""What `--settle` found, in words."""

from ..analysis.comparison import Comparison
from ..text import plural
from .naming import listed

EXTRA_TRIALS = "The extra trials count in tokens and cost, and in no pass rate. `show` prints them."

_MOST_ROWS = 30
_WEIGHTIEST_FIRST = ("broken", "open", "unsettled", "cleared")


def settled_sentence(found: Comparison) -> str:
    if not found.suspects:
        seen = f"{found.after} did worse than {found.before} on no case"
        if found.no_verdict:
            unknown = plural(found.no_verdict, "trial")
            return f"No suspect so far: {seen}, but {unknown} with no verdict could change that."
        return f"Nothing to settle: {seen}."
    parts = [f"No case was shown to be broken in {found.after}."]
    if found.broken:
        parts = [f"BROKEN in {found.after}, beyond chance: {listed(found.broken)}."]
    if unfinished := found.unfinished:
        parts.append(f"Left open by errors or a stop: {listed(unfinished)}.")
    if doubtful := [each.case_id for each in found.suspects if each.finding == "unsettled"]:
        parts.append(f"Unsettled, as chance could explain the gap: {listed(doubtful)}.")
    if cleared := sum(each.finding == "cleared" for each in found.suspects):
        parts.append(f"{plural(cleared, 'suspect')} did no worse in fresh trials.")
    return " ".join(parts)


def suspect_rows(found: Comparison) -> list[list[str]]:
    suspects = sorted(found.suspects or (), key=lambda s: _WEIGHTIEST_FIRST.index(s.finding))
    return [
        [each.case_id, each.finding, *map(str, (each.pairs, *each.passes, each.errors))]
        for each in suspects[:_MOST_ROWS]
    ]
