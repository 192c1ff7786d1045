"""Reads an imported file as one JSON document, in bounded memory.

Each error is a `ValueError` that gives the cause. The caller names the file.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsh_provider.lines import MAX_LINE_BYTES, UnreadableError, read_lines

TOO_LONG = f"it is longer than {MAX_LINE_BYTES >> 20} MiB"


def read_json(file: Path) -> Any:
    """Read and parse a file, which may be compressed."""
    if not os.path.isfile(file):  # `Path.is_file` raises for a name that is too long.
        raise ValueError("it is missing")
    content = bytearray()
    for line in document_lines(file):
        content += line
    return parse_json(content)


def document_lines(file: Path, too_long: str = TOO_LONG) -> Iterator[bytes]:
    """Yield a file's lines. Raise `UnreadableError` once they pass `MAX_LINE_BYTES` in all."""
    size = 0
    for line in read_lines(file):
        if line is None or (size := size + len(line)) > MAX_LINE_BYTES:
            raise UnreadableError(too_long)
        yield line


def parse_json(content: bytes | bytearray) -> Any:
    """Parse UTF-8 JSON. Its strings may hold control characters."""
    try:
        return json.loads(content.decode(), strict=False)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno:,}, " if b"\n" in content.strip() else ""
        at = f"{line}column {error.colno:,}" if content[error.pos :].strip() else "its end"
        raise ValueError(
            f"it is not valid JSON ({error.msg.removesuffix(' at')} at {at})"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
