"""The only templating in a dataset: `{{ name }}`, where `name` is known."""

import json
import re
from collections.abc import Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{\s*([\w-]+)\s*\}\}")


def fill(value: Any, variables: Mapping[str, Any]) -> Any:
    """Fill every text within `value` once. All other braces stay as typed."""
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if isinstance(value, dict):
        return {key: fill(item, variables) for key, item in value.items()}
    if not isinstance(value, str) or "{{" not in value:
        return value

    def replacement(placeholder: re.Match[str]) -> str:
        known = variables.get(placeholder[1], placeholder[0])
        return known if isinstance(known, str) else json.dumps(known, ensure_ascii=False)

    return _PLACEHOLDER.sub(replacement, value)
