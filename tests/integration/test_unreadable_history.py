"""A promptfoo database that cannot be read is not taken for one with no status set by hand."""

import sqlite3
from contextlib import closing

import pytest

import dsh_evals
from dsh_evals import RefusalError
from dsh_evals.cli.report import _RatingWatcher
from dsh_evals.config.project import Project
from dsh_evals.grading.promptfoo import database
from dsh_evals.running import pipeline
from support.history import query, rows
from support.project import case, contains

BY_HAND = """UPDATE eval_results SET success = 1, grading_result = json_set(grading_result,
    '$.pass', json('true'), '$.reason', 'Manual result (overrides all other grading results)')"""


@pytest.fixture
def rated(project, monkeypatch):
    """A failed trial that was set to pass in the viewer, and has no review yet."""
    project.cases(case("a", contains("nowhere")))
    run = project.run("e2e")
    query(project, BY_HAND)
    for name in ("PROMPTFOO_CONFIG_DIR", "DSH_HOME"):
        monkeypatch.setenv(name, project.environment[name])
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(database, "_LOCK_SECONDS", 0)
    return run


def lock(project):
    connection = sqlite3.connect(project.history / "promptfoo.db", isolation_level=None)
    connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    return closing(connection)


def test_a_status_set_by_hand_outlasts_a_lock(project, rated, monkeypatch, capsys):
    with lock(project), pytest.raises(RefusalError, match="database is locked"):
        dsh_evals.review(rated.folder, case="a", status="fail", why="Wrong.")

    def collect_while_locked(*arguments, collect=pipeline.collect_ratings):
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", refuse)
            collect(*arguments)

    def refuse(*_, **__):
        raise sqlite3.OperationalError("database is locked")

    monkeypatch.setattr(pipeline, "collect_ratings", collect_while_locked)
    dsh_evals.run(resume=rated.folder)
    assert [row["status"] for row in rows(project)] == ["pass"]
    assert "database is locked" in (rated.folder / "summary.md").read_text()

    watcher = _RatingWatcher(project.history, Project.find(), [])
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", refuse)
        watcher.poll()
    assert "cannot become reviews" in capsys.readouterr().err
    watcher.poll()
    assert rated.statuses == {"a": "pass"}


def test_only_a_database_that_is_not_made_yet_is_empty(tmp_path):
    assert database.rated_runs(tmp_path) == {}
    (tmp_path / "promptfoo.db").touch()
    assert database.rated_runs(tmp_path) == {}
    (tmp_path / "promptfoo.db").write_text("damaged " * 1000)
    with pytest.raises(RefusalError, match="not a database"):
        database.rated_runs(tmp_path)
