"""Reads and writes DSH's patches: YAML lists of plugin rows, where `!!js` marks an expression."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

Row = dict[str, Any]

MCP_CLIENT = "@deepseek-ai/dsh-mcp-client"

_JS_TAG = "tag:yaml.org,2002:js"
_VARIABLE = re.compile(r"process\.env\.(\w+)")


class Js(str):
    """An expression that the runtime evaluates."""


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Loader.add_constructor(_JS_TAG, lambda loader, node: Js(node.value))
_Dumper.add_representer(Js, lambda dumper, text: dumper.represent_scalar(_JS_TAG, str(text)))
# Always quoted, since PyYAML and the runtime disagree on which bare words are text.
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


def parse_rows(text: str) -> list[Row]:
    """Parse YAML text into a list of DSH's plugin rows, followed by the members of its groups."""
    rows = list(yaml.load(text, _Loader) or [])
    for row in rows:
        if row.get("group") and isinstance(row.get("config"), list):
            rows += row["config"]
    return rows


def read_rows(patch: Path) -> list[Row]:
    """Return the rows of a patch file, or none if only DSH's more lenient parser can read it."""
    try:
        return parse_rows(patch.read_text(encoding="utf-8-sig", errors="replace"))
    except yaml.YAMLError:
        return []


def plugin_rows(patch: Path) -> list[Row]:
    """Return the entries of DSH plugins that a patch file changes or inserts."""
    return [inserted for row in read_rows(patch) for inserted in row.get("insert") or [row]]


def adds_plugins(patch: Path) -> bool:
    """Return whether a patch loads a plugin or a server, and not only changes settings."""
    return any("insert" in row or "name" in row for row in read_rows(patch))


def dump_rows(rows: list[Row]) -> str:
    return yaml.dump(rows, Dumper=_Dumper, sort_keys=False)


def config_of(rows: list[Row], row_id: str) -> Row:
    config = next((row.get("config") for row in rows if row.get("id") == row_id), None)
    return config if isinstance(config, dict) else {}


def ids_of(rows: list[Row]) -> set[str]:
    return {str(row["id"]) for row in rows if "id" in row}


def texts_in(value: object, environment: Mapping[str, str]) -> Iterator[str]:
    """Yield each text in `value`, and the values of the variables that its expressions read."""
    if isinstance(value, str):
        yield value
        yield from (environment.get(name, "") for name in _VARIABLE.findall(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item, environment)
