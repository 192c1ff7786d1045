"""The summary as plain text."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from rich.cells import cell_len

from ..text import printable
from .outline import Block, CommandLine, Heading, Items, Paragraph, Table


def plain_text(blocks: Sequence[Block]) -> str:
    lines: list[str] = []
    for previous, block in zip([None, *blocks], blocks, strict=False):
        if not isinstance(previous, Heading) and (type(previous), type(block)) != (Paragraph,) * 2:
            lines.append("")
        lines += _lines(block)
    return "\n".join(lines)


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        rows = [[printable(cell) for cell in row] for row in (block.header, *block.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            padded = (
                cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True)
            )
            yield f"  {'  '.join(padded)}".rstrip()
    elif isinstance(block, Items):
        for name, details in block.entries:
            yield f"  {name}"
            # The bar keeps an agent's line from passing for one of ours, or for a CI command.
            yield from (indent(d, "    | ", lambda _: True).replace("|", "-", 1) for d in details)
    else:
        yield f"  {block.text}" if isinstance(block, CommandLine) else block.text
