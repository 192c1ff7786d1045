"""Reorders the summary for a page, which is read from the top; a terminal is read from the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .outline import Block, Heading, Items, Paragraph, Title


@dataclass
class FrontPage:
    verdicts: list[Title | Paragraph] = field(default_factory=list)
    figures: list[Block] = field(default_factory=list)
    lists: list[tuple[Heading, Items]] = field(default_factory=list)


def front_page(blocks: Sequence[Block]) -> FrontPage:
    page = FrontPage()
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        previous = page.figures[-1] if page.figures else None
        if isinstance(block, Title):
            page.verdicts.append(block)
        elif isinstance(block, Items) and isinstance(previous, Heading):
            page.figures.pop()
            page.lists.append((previous, block))
        elif isinstance(block, Paragraph) and block.strong:
            page.verdicts.append(block)
            # Its details, such as a gate's suspects, would make no sense without it.
            if isinstance(following, Paragraph) and not following.strong:
                page.figures.append(block)
        else:
            page.figures.append(block)
    return page
