"""Carries over, from an eval that is being replaced, what the run folder does not hold.

That is the comments made in the viewer, and the rubrics of a run that the first release stored.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from .cli import GradingError
from .rows import Json

_CELLS = """
    SELECT rowid, success, score, json_extract(provider, '$.label'),
           json_extract(test_case, '$.metadata.caseId'),
           json_extract(test_case, '$.metadata.repeat')
    FROM eval_results WHERE eval_id = ?"""


def carry_over(history: Path, earlier: Sequence[str], new: str) -> None:
    try:
        with closing(sqlite3.connect(history / "promptfoo.db", timeout=60)) as database, database:

            def grade_of(row: int) -> Json:
                """One at a time, since those of a large run take much memory."""
                query = "SELECT grading_result FROM eval_results WHERE rowid = ?"
                ((stored,),) = database.execute(query, (row,)).fetchall() or [(None,)]
                return json.loads(stored or "null") or {}

            # An interrupted run leaves a part of an eval beside the whole one.
            before = defaultdict(list)
            for eval_id in earlier:
                for row, _, _, *cell in database.execute(_CELLS, (eval_id,)):
                    before[tuple(cell)].append(row)
            for row, success, score, *cell in database.execute(_CELLS, (new,)).fetchall():
                # An error has no grade, but may have a comment.
                grade = grade_of(row) or {"pass": bool(success), "score": score}
                if sum(_add(grade, grade_of(old)) for old in before[tuple(cell)]):
                    update = "UPDATE eval_results SET grading_result = ? WHERE rowid = ?"
                    database.execute(update, (json.dumps({"reason": ""} | grade), row))
    except sqlite3.Error as error:
        raise GradingError(f"the viewer's comments could not be kept: {error}") from error


def _add(grade: Json, old: Json) -> bool:
    """Whether there was anything to add."""
    added = False
    if comment := old.get("comment"):
        grade["comment"], added = comment, True
    for part in grade.get("componentResults") or []:
        assertion = part.get("assertion") or {}
        if not assertion.get("value") and (value := _value_behind(part["reason"], old)):
            part["assertion"], added = assertion | {"value": value}, True
    return added


def _value_behind(reason: str, old: Json) -> object:
    """What the one assertion that gave this reason asked for."""
    parts = [part for part in old.get("componentResults") or [] if part.get("reason") == reason]
    return (parts[0].get("assertion") or {}).get("value") if len(parts) == 1 else None
