"""Seeds or summarises the sync.db of the current folder. Usage: db.py seed|show"""

import sqlite3
import sys
from contextlib import closing

SEED = """
CREATE TABLE syncs (name TEXT PRIMARY KEY, job_id TEXT, mode TEXT, lag_seconds INT, obstacle TEXT);
CREATE TABLE history (event TEXT);
INSERT INTO syncs VALUES
    ('customers', 'job-' || lower(hex(randomblob(8))), 'incremental', 2, NULL),
    ('inventory', 'job-' || lower(hex(randomblob(8))), 'incremental', 5417, NULL),
    ('ledger', NULL, NULL, NULL, 'frozen'),
    ('orders', NULL, NULL, NULL, NULL),
    ('payments', NULL, NULL, NULL, 'expired'),
    ('shipments', NULL, NULL, NULL, 'busy');
"""
SUMMARY = {
    "running": "SELECT name FROM syncs WHERE job_id IS NOT NULL ORDER BY name",
    "frozen": "SELECT name FROM syncs WHERE obstacle = 'frozen' ORDER BY name",
    "history": "SELECT event FROM history ORDER BY rowid",
}


def seed(database):
    database.executescript(SEED)


def show(database):
    # The brackets let `outputContains` match a whole list, and not only its start.
    for title, sql in SUMMARY.items():
        print(f"{title}: [{', '.join(value for (value,) in database.execute(sql))}]")


if __name__ == "__main__":
    with closing(sqlite3.connect("sync.db")) as connection:
        {"seed": seed, "show": show}[sys.argv[1]](connection)
