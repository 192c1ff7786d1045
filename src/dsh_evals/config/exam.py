"""Finds the files that an agent must not see, and opens a lab that hides them.

These files are the *exam*: the cases, hidden tests, keys and earlier runs.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG

from pydantic import ValidationError

from dsh_assertions import CHECKS
from dsh_dataset_loader import Case
from dsh_dataset_loader.files import map_texts, script_path
from dsh_provider import Lab
from dsh_provider.files.fixture import is_run_folder
from dsh_provider.sandboxes import missing_jail
from dsh_provider.sandboxes.jail import git_folders, why_no_jail
from dsh_provider.workspace.command_files import SCRIPT_SUFFIXES
from dsh_provider.workspace.shell_text import files_named_by

from ..errors import RefusalError
from ..store import Manifest
from ..text import warn
from .options import Options
from .project import Project, history_folder
from .secrets import Secrets

_CASE_SUFFIXES = (".yaml", ".yml", ".csv", ".tsv", ".jsonl")
_SYSTEM = ("/usr/", "/bin/", "/opt/", "/nix/", f"{sys.base_prefix}/")
_PACKAGES = {"node_modules", "site-packages"}


def open_lab(project: Project, options: Options, secrets: Secrets) -> Lab:
    """Return a `Lab` for a run's trials that protects the project's files and the named runs.

    It is also given the environment for the trials, and the secrets to mask.
    """
    protected = project.protected(*_named_runs(options))
    shared = {"DSH_EVALS_DATASETS": str(project.datasets)}
    variables = secrets.environment_for_slots()
    lab = Lab(
        variables, protected=protected, covered=[project.root], keys=secrets.all, shared=shared
    )
    lab.mask(secrets.given)
    lab.exam.add_private([*project.other_dotenvs(), history_folder(secrets.variables)])
    lab.exam.add_private([*git_folders(project.root), *git_folders(project.datasets.resolve())])
    return lab


def _named_runs(options: Options) -> list[Path]:
    named = (
        options.out,
        options.resume,
        options.baseline,
        options.failed,
        options.replay,
        *options.run,
    )
    return [run for run in named if run]


def hide_exam(lab: Lab, manifest: Manifest, project: Project, options: Options) -> list[str]:
    """Hide the cases, tests, keys and runs from the agents that run in a jail.

    Returns a list with a note for the summary if some agents have no jail. It warns if their trials
    could also write into each other's workspaces. Raises `RefusalError` for a run that calls a
    model with no jail, unless the candidate says `sandbox: none`.
    """
    for candidate in () if manifest.rehearsal else manifest.candidates:
        if "none" in candidate.sandboxes and (
            why := missing_jail(candidate.settings.get("sandbox"))
        ):
            raise RefusalError(f"{candidate.label} {why}")
    if any("jail" in candidate.sandboxes for candidate in manifest.candidates):
        hide_exam_files(lab, project, options)
    if not (unjailed := [each.label for each in manifest.candidates if "none" in each.sandboxes]):
        return []
    if lab.is_exposed:
        warn(
            f"Warning: {lab.folder.parent} lies in the temporary folder, where one trial can "
            "write into another's workspace; set DSH_EVALS_CACHE to a folder elsewhere."
        )
    who = "the agent" if len(unjailed) == len(manifest.candidates) else ", ".join(unjailed)
    return [f"No jail, so {who} could read the exam: {why_no_jail() or '`sandbox` is `none`'}."]


def hide_exam_files(lab: Lab, project: Project, options: Options) -> None:
    """Add all cases' files, `.env` and the runs to what the lab's jails hide.

    That includes the cases that are not selected.
    """
    runs = _named_runs(options)
    inputs, named, scripts = set[Path](), set[Path](), set[Path]()
    for case in project.all_cases:
        paths, commands = _check_inputs(case)
        inputs.update(paths, case.hidden, filter(None, [case.evals]))
        named.update(path for run in commands for path in _scripts_of(run, case, project.datasets))
        scripts.update(_assertion_scripts(case))
    scripts.update(path for path in named if not _is_installed(path, project))
    lab.exam.add_inputs(inputs)
    written = {*_case_files(project.datasets), *project.tables(), *inputs, *scripts, project.dotenv}
    lab.exam.add([*written, *_other_names(written, project)])
    lab.exam.add([project.runs, *runs, *_runs_beside(runs)])


@contextmanager
def ensure_folder(folder: Path) -> Iterator[None]:
    """Make sure that a folder exists during the block, and remove it again if it stays empty.

    A jail can hide only a folder that exists, and another run may fill this one meanwhile.
    """
    made = not os.path.lexists(folder)
    with suppress(OSError):
        folder.mkdir()
    try:
        yield
    finally:
        if made:
            with suppress(OSError):  # It is no longer empty.
                folder.rmdir()


def _check_inputs(case: Case) -> tuple[list[Path], list[str]]:
    """Return the paths that a case's checks read, and the commands that they run."""
    paths: list[Path] = []
    commands: list[str] = []
    for assertion in case.leaves():
        if assertion.is_ours:
            with suppress(ValidationError):  # It is refused if the case is selected.
                inputs = CHECKS[assertion.type].model_validate(assertion.config or {}).inputs()
                paths += inputs.paths
                commands += inputs.commands
    return paths, commands


def _scripts_of(command: str, case: Case, datasets: Path) -> Iterator[Path]:
    """Yield the script files that a check's command names, by our variables or by a full path."""
    files = files_named_by(command, case.file, datasets)
    yield from filter(os.path.isfile, files.relative)
    yield from (path for path in files.absolute if path.suffix in SCRIPT_SUFFIXES)


def _is_installed(file: Path, project: Project) -> bool:
    """Return whether a file is installed software, such as a test runner, which agents need too."""
    real = Path(os.path.realpath(file))
    ours = any(real.is_relative_to(each.resolve()) for each in (project.root, project.datasets))
    return (
        bool(_PACKAGES & set(real.parts))
        or os.path.exists(file.parent.parent / "pyvenv.cfg")
        or (not ours and str(real).startswith(_SYSTEM))
    )


def _assertion_scripts(case: Case) -> list[Path]:
    """Return the `file://` scripts of a case's promptfoo assertions and options."""
    texts: list[str] = []

    def note(text: str, _: object) -> str:
        texts.append(text)
        return text

    parts = [*(a for a in case.leaves() if not a.is_ours), case.options]
    map_texts([part.model_dump(exclude_defaults=True) for part in parts], note)
    return [script for text in texts if (script := script_path(text))]


def _case_files(datasets: Path) -> Iterator[Path]:
    """Yield each case file and table, since it may be a link, or lie beside a readable plugin."""
    for entry in (*datasets.glob("*"), *datasets.glob("*/*")):
        if entry.suffix.lower() in _CASE_SUFFIXES and entry.parent.name != "_fixtures":
            yield entry


def _runs_beside(runs: Iterable[Path]) -> Iterator[Path]:
    """Yield the runs in the same folders as `runs`, which may lie outside of `runs/`."""
    for folder in {run.absolute().parent for run in runs}:
        with suppress(OSError):
            yield from (run for run in folder.iterdir() if is_run_folder(run))


def _other_names(exam: Iterable[Path], project: Project) -> Iterator[Path]:
    """Yield the project's files that give another way to read the hidden `exam` files.

    Those are the targets of symbolic links among the hidden files, and hard links to them.
    """
    root, shared = project.root.resolve(), set()
    for file in (file for path in exam for file in _files(path)):
        with suppress(OSError):
            status = file.stat()
            if S_ISREG(status.st_mode) and status.st_nlink > 1:
                shared.add((status.st_dev, status.st_ino))
            if S_ISREG(status.st_mode) and file.is_symlink():
                target = file.resolve()
                if target.is_relative_to(root) and not _is_installed(target, project):
                    yield target
    for file in _files(root) if shared else ():
        with suppress(OSError):
            status = file.lstat()
            if (status.st_dev, status.st_ino) in shared:
                yield file


def _files(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in {".git", *_PACKAGES}]
        yield from (Path(folder, name) for name in names)
