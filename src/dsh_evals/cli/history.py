"""`history`: runs side by side."""

from ..config.options import Options
from ..errors import Exit, RefusalError


def history(options: Options) -> Exit:
    raise RefusalError("history is not built yet")
