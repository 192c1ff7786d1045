"""Faults in files that people wrote, collected so that all are reported at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


@dataclass(frozen=True)
class Fault:
    file: Path
    line: int | None
    message: str
    """What is wrong, and how to mend it."""

    def __str__(self) -> str:
        here = Path.cwd()
        file = self.file.relative_to(here) if self.file.is_relative_to(here) else self.file
        return f"{file}{f':{self.line}' if self.line else ''}: {self.message}"


class DatasetError(ValueError):
    """One or more files cannot be used. `faults` holds every fault found."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = sorted(dict.fromkeys(faults), key=lambda f: (f.file, f.line or 0))
        super().__init__("\n".join(map(str, self.faults)))


def nearest(word: str, known: Iterable[str]) -> str | None:
    names = {name.lower(): name for name in known}
    return next((names[name] for name in get_close_matches(word.lower(), names, 1, 0.7)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    if meant := nearest(word, names):
        return f"did you mean `{meant}`?"
    return f"expected one of: {', '.join(names)}" if names else "remove it"
