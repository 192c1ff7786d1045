"""What can go wrong that is not the agent's doing."""


class SetupError(ValueError):
    """The configuration or the installation cannot work. Raised before any model call."""


class TrialError(Exception):
    """One trial cannot be judged. Equal codes mean the same kind of cause."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class StoppedError(Exception):
    """The run was told to stop, and the trial is abandoned."""
