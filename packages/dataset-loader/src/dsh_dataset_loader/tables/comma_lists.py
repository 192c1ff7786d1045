"""Several texts in one cell, as promptfoo's `contains-all` and its like take them."""

import re

_ITEM = re.compile(r'"((?:\\.|""|[^"\\])*)"\s*(?=,|\Z)|([^,\s][^,]*)', re.DOTALL)


def comma_separated(text: str) -> list[str]:
    """An item in double quotes may hold commas."""
    items = []
    for quoted, plain in _ITEM.findall(text):
        if plain.startswith('"'):
            hint = 'put the whole item in quotes, and write each one within it as \\"'
            raise ValueError(f"the quotes of the item {plain[:60]} do not enclose it; {hint}")
        items.append(plain.strip() or re.sub(r'\\(["\\])|"(")', r"\1\2", quoted))
    return items
