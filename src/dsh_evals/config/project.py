"""Finds the project folder, which holds `config/`, `datasets/`, `.env` and `runs/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dsh_assertions import CHECKS
from dsh_dataset_loader import Case, DatasetError, Domain, load_datasets
from dsh_dataset_loader.toolkit import cautions, refusals, unloaded_tables

from ..text import warn

_MOST_WARNINGS = 20
_TEMPLATES = (".example", ".sample", ".template")


@dataclass(frozen=True)
class Project:
    """Gives the paths of a project's settings and runs, and loads its cases."""

    root: Path
    datasets: Path

    @classmethod
    def find(cls, here: Path | None = None) -> "Project":
        """Find the project that contains `here`, by default the working directory.

        If there is none, `here` is taken as the project.
        """
        here = (here or Path.cwd()).resolve()
        marks = ("config/candidate.yaml", "config/judger.yaml")
        above = (folder for folder in here.parents if any((folder / m).is_file() for m in marks))
        own = (here / "datasets").is_dir() or any((here / mark).is_file() for mark in marks)
        root = here if own else next(above, here)
        return cls(root, root / "datasets")

    def with_datasets(self, datasets: Path | None) -> "Project":
        return Project(self.root, datasets or self.datasets)

    @property
    def config(self) -> Path:
        return self.root / "config"

    @property
    def dotenv(self) -> Path:
        return self.root / ".env"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    def other_dotenvs(self) -> list[Path]:
        """Return files such as `.env.local`, without templates such as `.env.example`."""
        return [file for file in self.root.glob(".env.*") if file.suffix not in _TEMPLATES]

    def protected(self, *more: Path | None) -> list[Path]:
        """Return the paths that no workspace may hold and no agent may name."""
        own = [self.datasets, self.root / "datasets", self.runs, self.dotenv]
        # A command that runs an agent has loaded the cases by now, and another need not.
        if "domains" in vars(self):
            own += [*self.tables(), *(case.evals for case in self.all_cases if case.evals)]
        return list(dict.fromkeys([*own, *filter(None, more)]))

    def tables(self) -> list[Path]:
        """Return the tables that cases come from, wherever they lie."""
        return sorted({case.row.table for case in self.all_cases if case.row})

    def portable(self, path: Path) -> str:
        """Return a path as text to store, relative to the project's folder if it lies inside it."""
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    @cached_property
    def domains(self) -> list[Domain]:
        domains = load_datasets(self.datasets, CHECKS)
        for fault in unloaded_tables(self.datasets, domains)[:_MOST_WARNINGS]:
            warn(f"Warning: {fault}")
        return domains

    @property
    def all_cases(self) -> list[Case]:
        return [case for domain in self.domains for case in domain.cases]

    def cases(self) -> list[Case]:
        """Return all cases of the project, and warn about the first few likely mistakes in them."""
        warn_about(self.all_cases, _MOST_WARNINGS)
        return self.all_cases


def warn_about(cases: Sequence[Case], most: int | None = None) -> None:
    """Print a warning for each likely mistake in the cases, up to `most` of them."""
    warnings = [f"{fault} (a run that selects its case is refused)" for fault in refusals(cases)]
    warnings += map(str, cautions(cases))
    for warning in warnings[:most]:
        warn(f"Warning: {warning}")
    if most and len(warnings) > most:
        warn(f"`domains` lists {len(warnings) - most} more such warnings.")


def require_usable(cases: Sequence[Case]) -> None:
    """Raise `DatasetError` for every assertion of the cases that cannot work."""
    if faults := refusals(cases):
        raise DatasetError(faults)


def history_folder(variables: Mapping[str, str]) -> Path:
    """Return the folder in which promptfoo keeps its history."""
    return Path(variables.get("PROMPTFOO_CONFIG_DIR") or "~/.promptfoo").expanduser().resolve()
