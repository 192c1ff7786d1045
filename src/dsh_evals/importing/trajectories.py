"""Joins the files of an ATIF trajectory: its continuations, and subagents in files of their own."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .json_files import read_json

Trajectory = dict[str, Any]

_NEXT = "continued_trajectory_ref"
_REFERENCE = re.compile(
    rb'"(?:continued_trajectory_ref|trajectory_path)"\s*:\s*("(?:\\.|[^"\\])*")'
)
_TOTALS = ("total_prompt_tokens", "total_completion_tokens", "total_cached_tokens")
_DEEPEST = 20


def files_named_in(line: bytes, folder: Path) -> Iterator[Path]:
    """Yield the files that a line of a trajectory refers to, without parsing the whole line."""
    for found in _REFERENCE.finditer(line):
        with suppress(ValueError):
            yield resolve_inside(folder, json.loads(found[1]))


def read_trajectory(file: Path) -> Trajectory:
    """Read a JSON file as an ATIF trajectory. Raise `ValueError` if it is unreadable or no ATIF."""
    if not _is_trajectory(document := read_json(file)):
        raise ValueError("it is no ATIF trajectory")
    return dict(document)


def with_referenced_files(trajectory: Any, folder: Path, used: set[Path], depth: int = 0) -> Any:
    """Return an ATIF trajectory with its continuations and subagents read in from their files.

    Those files are added to `used`. A file that is unreadable or lies outside of `folder` stays a
    reference. The trace then says that it is incomplete.
    """
    if not _is_trajectory(trajectory) or depth > _DEEPEST:
        return trajectory

    def take(name: object) -> Trajectory | None:
        with suppress(ValueError):
            if isinstance(name, str) and (file := resolve_inside(folder, name)) not in used:
                part = read_trajectory(file)
                used.add(file)
                return part
        return None

    whole = dict(trajectory)
    while part := take(whole.get(_NEXT)):
        new = [step for step in part["steps"] if not step.get("is_copied_context")]
        # The totals of a continuation count from the start of the first file.
        ends = {key: part.get(key) for key in (_NEXT, "final_metrics")}
        whole = _followed_by(whole, part, new) | ends
    children = _objects(whole.get("subagent_trajectories"))
    ids = {child.get("trajectory_id") for child in children if _has_id(child)}
    ids_by_file: dict[str, str] = {}
    for reference in _references(whole):
        name = reference.get("trajectory_path")
        if not (_has_id(reference) and reference["trajectory_id"] in ids) and (part := take(name)):
            ids_by_file[str(name)] = part["trajectory_id"] = part.get("trajectory_id") or str(name)
            its_folder = resolve_inside(folder, str(name)).parent
            children.append(with_referenced_files(part, its_folder, used, depth + 1))
        if str(name) in ids_by_file:
            reference["trajectory_id"] = ids_by_file[str(name)]
    return whole | {"subagent_trajectories": children} if ids_by_file else whole


def one_after_another(trajectories: list[Trajectory]) -> Trajectory:
    """Join the trajectories of a Harbor task's steps into one.

    A trajectory that begins by repeating all the earlier ones replaces them.
    """
    whole, *later = trajectories
    for part in later:
        before = _step_contents(whole)
        if _step_contents(part)[: len(before)] == before:  # The agent resumed its session.
            whole = part
            continue
        totals = [each.get("final_metrics") for each in (whole, part)]
        whole = _followed_by(whole, part, part["steps"]) | {"final_metrics": _sum(totals)}
        whole[_NEXT] = whole.get(_NEXT) or part.get(_NEXT)
    return whole


def _followed_by(first: Trajectory, second: Trajectory, steps: list[Any]) -> Trajectory:
    key = "subagent_trajectories"
    children = [child for each in (first, second) for child in _objects(each.get(key))]
    return first | {"steps": [*first["steps"], *steps], key: children}


def _sum(totals: list[Any]) -> dict[str, int] | None:
    if not all(isinstance(each, dict) for each in totals):
        return None
    return {
        name: sum(count for each in totals if isinstance(count := each.get(name), int))
        for name in _TOTALS
    }


def _step_contents(trajectory: Trajectory) -> list[list[Any]]:
    keys = ("source", "message", "tool_calls")
    return [[step.get(key) for key in keys] for step in trajectory["steps"]]


def _references(trajectory: Trajectory) -> Iterator[dict[str, Any]]:
    for step in trajectory["steps"]:
        if isinstance(seen := step.get("observation"), dict) and not step.get("is_copied_context"):
            for result in _objects(seen.get("results")):
                yield from _objects(result.get("subagent_trajectory_ref"))


def resolve_inside(folder: Path, name: str) -> Path:
    """Return the file that `name` stands for, or raise `ValueError` if it is outside `folder`."""
    try:
        file = (folder / name).resolve()
    except (OSError, RuntimeError) as error:
        raise ValueError(str(error)) from None
    if not file.is_relative_to(folder.resolve()):
        raise ValueError("it lies outside of the folder")
    return file


def _is_trajectory(value: Any) -> bool:
    steps = value.get("steps") if isinstance(value, dict) and "agent" in value else None
    return isinstance(steps, list) and all(isinstance(step, dict) for step in steps)


def _has_id(value: dict[str, Any]) -> bool:
    return isinstance(value.get("trajectory_id"), str)


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
