"""The run folder and its formats."""

from .folder import RunFolder
from .records import (
    AssertionResult,
    CandidateInfo,
    CaseInfo,
    Manifest,
    Request,
    TrialKey,
    TrialRecord,
    TrialResult,
)

__all__ = [
    "AssertionResult",
    "CandidateInfo",
    "CaseInfo",
    "Manifest",
    "Request",
    "RunFolder",
    "TrialKey",
    "TrialRecord",
    "TrialResult",
]
