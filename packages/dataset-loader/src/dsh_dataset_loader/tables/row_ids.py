"""The id of a row's case, where its entry gives none."""

import hashlib
import json
from collections import Counter

from .table import Row


class RowIds:
    """From a row's content, so that sorting rows or columns, or adding some, changes no id."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._seen: Counter[str] = Counter()

    def next_for(self, row: Row) -> str:
        """Equal rows are numbered. Which of them has which number makes no difference."""
        filled = {name: cell for name, cell in row.cells.items() if cell not in ("", None)}
        digest = hashlib.sha256(json.dumps(filled, sort_keys=True).encode()).hexdigest()[:12]
        self._seen[digest] += 1
        count = self._seen[digest]
        return f"{self._prefix}-{digest}{f'-{count}' if count > 1 else ''}"
