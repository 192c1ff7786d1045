"""How a task ends."""

from enum import IntEnum


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    REFUSED = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class RefusalError(Exception):
    """Bad input, found before any model call. The message names the cause and the remedy."""
