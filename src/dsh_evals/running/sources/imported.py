"""`import`: trials from work that was done elsewhere."""

from .shards import Shards


class Imported(Shards):
    """Not built yet."""
