"""How a dataset names a cell of a table's row, and how the cell stays text from then on."""

import re
from collections.abc import Sequence

CELL = re.compile(r"\{\{\s*row(?P<path>[.\[][^{}\n]*?)?\s*(?P<load>\|\s*load\s*)?\}\}")
"""`{{ row.a.b }}`. With `| load`, it stands for data and not for text."""


class TextWithCells(str):
    """A text that holds cells, and would pass for a `file://` or a placeholder if it were plain."""

    pieces: Sequence[str]
    """In turn the author's text and a cell, starting with the author's."""

    @classmethod
    def of(cls, pieces: Sequence[str]) -> str:
        text = "".join(pieces)
        if not ("{{" in text or text.startswith("file://")):
            return text
        marked = cls(text)
        marked.pieces = pieces
        return marked
