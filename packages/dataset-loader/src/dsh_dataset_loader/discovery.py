"""Finds the domains in a datasets folder."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from .faults import Fault

FIXTURES = "_fixtures"
_DEFAULTS = "_defaults"
_LITTER_PREFIXES = (".", "~$")
_UNDECODED = re.compile(r"[\ud800-\udfff]")
_LITTER_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


@dataclass
class DomainFiles:
    cases: list[Path] = field(default_factory=list)
    defaults: Path | None = None


def discover(root: Path, faults: list[Fault]) -> dict[str, DomainFiles]:
    domains: dict[str, DomainFiles] = {}

    def domain(name: str) -> DomainFiles:
        # macOS stores accents apart from their letters; a flag is typed with them joined.
        return domains.setdefault(unicodedata.normalize("NFC", name), DomainFiles())

    for file in _yaml_files(root, faults):
        *folders, _ = file.relative_to(root).parts
        is_defaults = file.stem.lower() == _DEFAULTS
        if _UNDECODED.search(str(file.relative_to(root))):
            faults.append(Fault(file, None, "the name is not UTF-8; rename it"))
        elif len(folders) > 1:
            hint = f"move it up to {folders[0]}/, or into {FIXTURES}/ at the top if it is no case"
            faults.append(Fault(file, None, f"YAML this deep is not part of a domain; {hint}"))
        elif not is_defaults:
            domain(folders[0] if folders else file.stem).cases.append(file)
        elif not folders:
            faults.append(Fault(file, None, "defaults belong to a domain; move it to <domain>/"))
        elif other := domain(folders[0]).defaults:
            faults.append(Fault(file, None, f"the domain already has {other.name}; keep one"))
        else:
            domain(folders[0]).defaults = file
    for name, files in domains.items():
        if files.defaults and not files.cases:
            message = f"no case uses these defaults; add a case file beside them, or {name}.yaml"
            faults.append(Fault(files.defaults, None, message))
    return dict(sorted(domains.items()))


def _yaml_files(root: Path, faults: list[Fault]) -> list[Path]:
    def unreadable(error: OSError) -> None:
        faults.append(Fault(Path(error.filename), None, f"cannot list it: {error.strerror}"))

    found = []
    visited = set()
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(
            name
            for name in folders
            if not is_litter(name)
            and Path(folder, name) != root / FIXTURES
            # A Harbor task's YAML is its own.
            and not os.path.exists(os.path.join(folder, name, "task.toml"))
            and os.path.realpath(os.path.join(folder, name)) not in visited
        )
        found += [
            Path(folder, name)
            for name in sorted(names)
            if name.lower().endswith((".yaml", ".yml")) and not is_litter(name)
        ]
    return found


def is_litter(name: str) -> bool:
    return name.startswith(_LITTER_PREFIXES) or name in _LITTER_NAMES
