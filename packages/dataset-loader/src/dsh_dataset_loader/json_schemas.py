"""Holds an assertion's JSON schema to draft-07, as promptfoo does only once an answer is JSON."""

import json
from functools import lru_cache

_LONGEST_MESSAGE = 200


@lru_cache(256)  # Many cases share one.
def schema_problem(text: str) -> str | None:
    """The place and the cause of a mistake in the schema that `text` gives as JSON."""
    from jsonschema import Draft7Validator
    from jsonschema.exceptions import best_match

    # With no format checker, since a `pattern` is JavaScript's and need not compile in Python.
    rules = Draft7Validator(Draft7Validator.META_SCHEMA)
    try:
        error = best_match(rules.iter_errors(json.loads(text)))
    except RecursionError:
        return None  # promptfoo goes deeper.
    if error is None:
        return None
    place = ".".join(map(str, error.absolute_path))
    return f"its JSON schema is invalid at `{place}`: {error.message[:_LONGEST_MESSAGE]}"
