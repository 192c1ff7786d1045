"""Reads and writes promptfoo's private database, for what its CLI cannot do.

The CLI cannot find an eval by its tag, or change a cell. It can list an eval's statuses only by
loading the whole eval into memory.
"""

import json
import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from ...errors import RefusalError
from ...store import Status, TrialKey
from .cli import GradingError
from .evidence import Json

_LOCK_SECONDS = 60
_FAILURE_REASONS: dict[Status, int] = {"pass": 0, "fail": 1, "error": 2}
_STATUS = "CASE WHEN success THEN 'pass' WHEN failure_reason = 2 THEN 'error' ELSE 'fail' END"
_OF_RUN = "SELECT id FROM evals WHERE json_extract(config, '$.tags.run') = ?"
_RATED = """(instr(grading_result, '"Manual result') OR instr(grading_result, '"type":"human"')
             OR instr(metadata, '"reviewed":true'))"""
_CELLS = """
    SELECT rowid, success, score, json_extract(provider, '$.label'),
           json_extract(test_case, '$.metadata.caseId'),
           json_extract(test_case, '$.metadata.repeat')
    FROM eval_results WHERE eval_id = ?"""


class UnreadableHistoryError(GradingError, RefusalError):
    """Raised when promptfoo's database is locked or damaged, so that its content is unknown."""


class Cell(NamedTuple):
    """Holds one trial's status, output and grade, as a cell of an eval in promptfoo's database."""

    id: str
    key: TrialKey
    status: Status
    output: str | None
    grade: Json
    metadata: Json


def evals_of_run(history: Path, run_id: str) -> list[str]:
    """Return the ids of the evals in promptfoo's database that are tagged with a run's id."""
    return [eval_id for (eval_id,) in _read(history, _OF_RUN, run_id)]


def store_folder(history: Path, run_id: str, folder: Path) -> None:
    """Write the path of a run's folder into the run's evals in promptfoo's database.

    Statuses that are set in the viewer are later stored there as reviews.
    """
    update = "UPDATE evals SET config = json_set(config, '$.metadata.runFolder', ?)"
    with _writing(history, "the run's folder could not be noted") as database:
        database.execute(f"{update} WHERE id IN ({_OF_RUN})", (folder.as_uri(), run_id))


def rated_runs(history: Path) -> dict[str, Path | None]:
    """Find the runs in promptfoo's database that have a review or a status set by hand.

    Returns each run's last known folder by the run's id, or None where no folder was noted.
    """
    query = f"""SELECT json_extract(config, '$.tags.run'),
                       json_extract(config, '$.metadata.runFolder')
                FROM evals WHERE id IN (SELECT eval_id FROM eval_results WHERE {_RATED})"""
    return {
        run_id: uri and Path(os.fsdecode(unquote_to_bytes(uri.removeprefix("file://"))))
        for run_id, uri in _read(history, query)
        if run_id
    }


def last_change(history: Path) -> list[tuple[int, int]]:
    """Return the times and sizes of promptfoo's database files, which change with any write."""
    stats = []
    for name in ("promptfoo.db", "promptfoo.db-wal"):
        with suppress(OSError):
            stats.append((history / name).stat())
    return [(each.st_mtime_ns, each.st_size) for each in stats if each.st_size]


def cells_of_run(history: Path, run_id: str, cases: Collection[str] = ()) -> list[Cell]:
    """Return a run's cells in promptfoo's viewer that have a review or a status set by hand.

    All cells of the given `cases` are included too.
    """
    query = f"""
        SELECT id, json_extract(test_case, '$.metadata.caseId') AS case_id,
               json_extract(provider, '$.label'), json_extract(test_case, '$.metadata.repeat'),
               {_STATUS}, json_extract(response, '$.output'), grading_result, metadata
        FROM eval_results WHERE eval_id IN ({_OF_RUN})
        AND ({_RATED} OR case_id IN (SELECT value FROM json_each(?)))"""
    rows = _read(history, query, run_id, json.dumps(list(cases)))
    return [
        Cell(cell_id, TrialKey(*key), status, output, _object(grade), _object(metadata))
        for cell_id, *key, status, output, grade, metadata in rows
    ]


def rewrite_cells(history: Path, cells: Sequence[Cell]) -> None:
    """Write each cell's status, grade and metadata to promptfoo's database.

    The totals that the viewer shows above their columns are counted again.
    """
    if not cells:
        return
    update = """UPDATE eval_results SET success = ?, failure_reason = ?, error = ?, score = ?,
                grading_result = ?, metadata = ? WHERE id = ? RETURNING eval_id, prompt_idx"""
    with _writing(history, "the viewer could not be updated") as database:
        columns = set()
        for cell in cells:
            passed, grade = cell.status == "pass", cell.grade
            outcome = passed, _FAILURE_REASONS[cell.status], None if passed else grade["reason"]
            values = (*outcome, grade["score"], _json(grade), _json(cell.metadata), cell.id)
            columns |= set(database.execute(update, values).fetchall())
        for eval_id, column in columns:
            _count_again(database, eval_id, column)


def _count_again(database: sqlite3.Connection, eval_id: str, column: int) -> None:
    """Recount and store the passes, failures and errors that the viewer shows above a column."""
    query = f"SELECT {_STATUS} FROM eval_results WHERE eval_id = ? AND prompt_idx = ?"
    counts = Counter(status for (status,) in database.execute(query, (eval_id, column)))
    for status in _FAILURE_REASONS:
        place = f"$[{column}].metrics.test{status.capitalize()}Count"
        update = "UPDATE evals SET prompts = json_set(prompts, ?, ?) WHERE id = ?"
        database.execute(update, (place, counts[status], eval_id))


def _object(stored: str | None) -> Json:
    return json.loads(stored or "null") or {}


def _json(value: Json) -> str:
    """Encode a value as compact JSON, as promptfoo does. The query `_RATED` relies on that."""
    return json.dumps(value, separators=(",", ":"))


def statuses_in_eval(history: Path, eval_id: str) -> list[tuple[int, int, str]]:
    """Return the row, column and status of each cell of an eval in promptfoo's database."""
    query = f"SELECT test_idx, prompt_idx, {_STATUS} FROM eval_results WHERE eval_id = ?"
    return _read(history, query, eval_id)


def _read(history: Path, query: str, *values: str) -> list[Any]:
    """Return the rows of a query on promptfoo's database, or none if it is not set up yet.

    Raises `UnreadableHistoryError` for any other error.
    """
    if not os.path.exists(file := history / "promptfoo.db"):
        return []
    address = f"{file.as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=_LOCK_SECONDS)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        if str(error).startswith(("no such table", "no such column")):
            return []
        raise UnreadableHistoryError(
            f"cannot read {file}, which holds the statuses that were set by hand: {error}; "
            "end the program that locks it, or move it away if it is damaged"
        ) from error


@contextmanager
def _writing(history: Path, failure: str) -> Iterator[sqlite3.Connection]:
    """Open promptfoo's database for one transaction.

    A database error becomes a `GradingError` whose message starts with `failure`.
    """
    try:
        database = sqlite3.connect(history / "promptfoo.db", timeout=_LOCK_SECONDS)
        with closing(database), database:
            yield database
    except sqlite3.Error as error:
        raise GradingError(f"{failure}: {error}") from error


def copy_annotations(history: Path, earlier: Sequence[str], new: str) -> None:
    """Copy the viewer's comments from a run's `earlier` promptfoo evals into its `new` one.

    Missing rubrics are copied too, since runs of the first release have them only there.
    """
    with _writing(history, "the viewer's comments could not be kept") as database:

        def grade_of(row: int) -> Json:
            """Read the grade of one result in promptfoo's database, or {} if it has none.

            Grades are read one by one, since those of a large run would not fit in memory.
            """
            query = "SELECT grading_result FROM eval_results WHERE rowid = ?"
            ((stored,),) = database.execute(query, (row,)).fetchall() or [(None,)]
            return _object(stored)

        # An interrupted run may leave an incomplete eval beside the complete one.
        before = defaultdict(list)
        for eval_id in earlier:
            for row, _, _, *cell in database.execute(_CELLS, (eval_id,)):
                before[tuple(cell)].append(row)
        for row, success, score, *cell in database.execute(_CELLS, (new,)).fetchall():
            # An error has no grade, but may have a comment.
            grade = grade_of(row) or {"pass": bool(success), "score": score}
            if sum(_copy_into(grade, grade_of(old)) for old in before[tuple(cell)]):
                update = "UPDATE eval_results SET grading_result = ? WHERE rowid = ?"
                database.execute(update, (_json({"reason": ""} | grade), row))


def _copy_into(grade: Json, old: Json) -> bool:
    """Copy the comment and any missing rubrics from an `old` promptfoo grade into `grade`.

    Returns whether anything was copied.
    """
    added = False
    if comment := old.get("comment"):
        grade["comment"], added = comment, True
    for part in grade.get("componentResults") or []:
        assertion = part.get("assertion") or {}
        if not assertion.get("value") and (value := _rubric_for(part["reason"], old)):
            part["assertion"], added = assertion | {"value": value}, True
    return added


def _rubric_for(reason: str, old: Json) -> object:
    """Return the rubric of the assertion in an `old` promptfoo grade that gave this reason.

    Returns None unless exactly one assertion gave it.
    """
    parts = [part for part in old.get("componentResults") or [] if part.get("reason") == reason]
    return (parts[0].get("assertion") or {}).get("value") if len(parts) == 1 else None
