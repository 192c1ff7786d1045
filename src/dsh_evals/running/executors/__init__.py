"""An executor stands between the schedule and the slots: specs go in, and attempts come out."""

from typing import Protocol

from dsh_provider import Attempt, TrialSpec


class Feed(Protocol):
    """Where an executor gets its work. Slots may call it at the same time."""

    def next(self, slot: int) -> TrialSpec | None:
        """Waits until the slot may start a trial. None when there are no more."""

    def finished(self, slot: int, attempt: Attempt) -> None:
        """The result of the spec that the slot was last given."""

    def lost(self, slot: int, why: str, *, begun: bool = True) -> None:
        """The slot's worker died, so `next` may give its spec to any slot."""

    def abandoned(self, slot: int, error: Exception) -> None:
        """The slot has no result, and will ask for no more."""


class Executor(Protocol):
    def run(self, slots: int, feed: Feed) -> None:
        """Returns once each of the slots has had its last trial, and has been cleaned up."""
