"""Finds rules that can never fire because they name a tool the agent does not have."""

import re

from .matching import name_matches, spellings
from .trace import Trace


def review_names(names: list[str], trace: Trace) -> tuple[list[str], list[str]]:
    """Describe the names that look misspelt, and those that are merely not on offer."""
    if trace.root.tools is None:
        return [], []
    offered = {tool for session in trace.sessions for tool in session.tools or []}
    misspelt, absent = [], []
    for name in names:
        if any(name_matches(name, tool) for tool in offered):
            continue
        problem = f"the agent was never offered a tool named {name}"
        if meant := _near_miss(name, offered):
            misspelt.append(f"{problem}; the right name is {meant}")
        else:
            absent.append(f"{problem}, so a rule about it may never fire")
    return misspelt, absent


def _near_miss(name: str, offered: set[str]) -> str | None:
    """The tool that differs only in case, in separators, or by one slip of the finger."""
    tools = {_plain(spelling): spelling for tool in sorted(offered) for spelling in spellings(tool)}
    wanted = _plain(name)
    alike = [tool for plain, tool in tools.items() if name_matches(wanted, plain)]
    typos = [tool for plain, tool in tools.items() if _one_slip_apart(wanted, plain)]
    return next(iter(alike + typos), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_.\s]", "", name).lower()


def _one_slip_apart(first: str, second: str) -> bool:
    """A letter added, dropped or changed, or two neighbours swapped."""
    shortest = min(len(first), len(second))
    same = next((i for i in range(shortest) if first[i] != second[i]), shortest)
    a, b = first[same:], second[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])
