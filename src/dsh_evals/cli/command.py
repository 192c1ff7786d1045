"""Makes an invoke task of a function that takes `Options` and returns an exit code."""

import atexit
import gc
import inspect
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, get_origin

import invoke

from ..config.options import Options
from ..errors import Exit, RefusalError, refusing
from ..text import warn

_Body = Callable[[Options], Exit]


def command(name: str) -> Callable[[_Body], "invoke.Task[Any]"]:
    """invoke gets every value as text, so that a bad one is our exit 2 and not its traceback."""
    fields = {flag: Options.model_fields[flag] for flag in Options.flags_of(name)}

    def decorate(body: _Body) -> "invoke.Task[Any]":
        def run(context: invoke.Context, **given: Any) -> None:
            if code := _exit_code(lambda: body(Options.parse(name, given))):
                raise invoke.Exit(code=int(code))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [
            inspect.Parameter(flag, kind, default=False if field.annotation is bool else None)
            for flag, field in fields.items()
        ]
        run.__name__, run.__doc__ = body.__name__, body.__doc__
        run.__signature__ = inspect.Signature([inspect.Parameter("context", kind), *parameters])  # type: ignore[attr-defined]
        return invoke.Task(
            run,
            name=name,
            iterable=[flag for flag, f in fields.items() if get_origin(f.annotation) is list],
            help={flag: field.description for flag, field in fields.items()},
            auto_shortflags=False,
        )

    return decorate


def _exit_code(work: Callable[[], Exit]) -> Exit:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # Looking for cycles among modules and results takes a tenth of the start, and of the exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Until a run takes over the signals, SIGTERM unwinds like Ctrl-C, which cleans up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with refusing():
            return work()
    except KeyboardInterrupt:
        warn("Interrupted.")
        return Exit.INTERRUPTED
    except RefusalError as error:
        warn(str(error))
        return Exit.REFUSED
    except Exception as error:
        # Python's own exit code, 1, would read as "a trial failed".
        warn(str(error) if isinstance(error, OSError) else traceback.format_exc())
        return Exit.INCOMPLETE
