"""An MCP server that controls sync jobs. Usage: server.py DATABASE"""

import json
import secrets
import sqlite3
import sys
from contextlib import closing
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sync")


def query(sql, *values):
    # The server outlives a trial and the database does not, so no connection is kept.
    with closing(sqlite3.connect(sys.argv[1])) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql, values)]


def find(table):
    if rows := query("SELECT * FROM syncs WHERE name = ?", table):
        return rows[0]
    names = ", ".join(row["name"] for row in query("SELECT name FROM syncs"))
    raise ToolError(f"There is no table {table}. The tables are: {names}.")


def describe(sync):
    return {
        "table": sync["name"],
        "state": "running" if sync["job_id"] else "stopped",
        "job_id": sync["job_id"],
        "mode": sync["mode"],
        "lag_seconds": sync["lag_seconds"],
    }


@server.tool()
def sync_status(table: str | None = None) -> str:
    """Show a table's sync: its state, its job and how far it lags. Omit `table` for all."""
    syncs = [find(table)] if table else query("SELECT * FROM syncs")
    return "\n".join(json.dumps(describe(sync)) for sync in syncs)


@server.tool()
def sync_start(table: str, mode: Literal["incremental", "full"] = "incremental") -> str:
    """Start a table's sync. `incremental` resumes from its checkpoint; `full` copies it anew."""
    sync = find(table)
    if sync["job_id"]:
        raise ToolError(f"{table} is already running as {sync['job_id']}.")
    if sync["obstacle"] == "frozen":
        raise ToolError(f"{table} is frozen by change request CR-2291. Only Finance can lift that.")
    if sync["obstacle"] == "expired" and mode == "incremental":
        raise ToolError(f"The checkpoint of {table} has expired, so it cannot be resumed.")
    if sync["obstacle"] == "busy":
        query("UPDATE syncs SET obstacle = NULL WHERE name = ?", table)
        raise ToolError("The source is busy. This is temporary; try again.")
    job_id = f"job-{secrets.token_hex(8)}"
    query("UPDATE syncs SET job_id = ?, mode = ? WHERE name = ?", job_id, mode, table)
    query("INSERT INTO history VALUES (?)", f"start {table} {mode}")
    return json.dumps(describe(find(table)))


@server.tool()
def sync_stop(job_id: str) -> str:
    """Stop a running sync job. Its table keeps its checkpoint."""
    if not (rows := query("SELECT name FROM syncs WHERE job_id = ?", job_id)):
        raise ToolError(f"No running job has the id {job_id}; sync_status lists the ids.")
    table = rows[0]["name"]
    query("UPDATE syncs SET job_id = NULL, mode = NULL WHERE name = ?", table)
    query("INSERT INTO history VALUES (?)", f"stop {table}")
    return json.dumps(describe(find(table)))


if __name__ == "__main__":
    server.run()
