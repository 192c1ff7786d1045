"""Masks what looks like a secret in the reports, which are shared more widely than a run.

A stored answer has only the configured keys masked, because `regrade` must see it as it was.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

from dsh_assertions import CHECKS
from dsh_provider.secrets.masking import Masker

from ..analysis.findings import Findings
from ..rehearsal.proof import Proof
from ..store import AssertionResult, Manifest, Problem, TrialResult
from ..store.masking import masker_for

Mask = Callable[[str], str]
_Model = TypeVar("_Model", bound=BaseModel)


def mask_for(manifest: Manifest) -> Mask:
    """Return a function that masks secrets in a text, using the run's own secret names too."""
    return lru_cache(256)(masker_for(manifest).text)


def for_sharing(findings: Findings) -> Findings:
    """Return a copy of a run's results and conclusions, with likely secrets masked."""
    mask, masker = mask_for(findings.manifest), masker_for(findings.manifest)

    def setting(value: Any) -> Any:
        return mask(value) if isinstance(value, str) else value

    def pairs(changed: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, ...]]:
        return {name: tuple(map(setting, values)) for name, values in changed.items()}

    return replace(
        findings,
        results=[masked_result(result, mask) for result in findings.results],
        extra=[masked_result(result, mask) for result in findings.extra],
        notes=list(map(mask, findings.notes)),
        proofs=[_masked_proof(proof, masker) for proof in findings.proofs],
        comparisons=[
            _with(each, settings=pairs(each.settings), parts=pairs(each.parts))
            for each in findings.comparisons
        ],
    )


def _masked_proof(proof: Proof, masker: Masker) -> Proof:
    mask = masker.text
    survivors = [
        _with(each, description=mask(each.description), script=masker.arguments(each.script))
        for each in proof.survivors
    ]
    return _with(proof, reasons=list(map(mask, proof.reasons)), survivors=survivors)


def masked_result(result: TrialResult, mask: Mask) -> TrialResult:
    """Return a trial's result with likely secrets masked."""

    def masked(problems: list[Problem]) -> list[Problem]:
        return [
            _with(each, text=mask(each.text), paths=list(map(mask, each.paths)))
            for each in problems
        ]

    def reason(position: int, assertion: AssertionResult) -> str:
        # A cause is never masked. One that ends in `secret` would make the next word look like one.
        own = [problem for problem in problems if problem.assertion == position]
        if own and assertion.type in CHECKS:
            return "; ".join(problem.reason for problem in masked(own))
        return mask(assertion.reason)

    problems = result.review.machine_problems if result.review else result.problems
    if review := result.review:
        review = _with(
            review, why=mask(review.why), machine_problems=masked(review.machine_problems)
        )
    return _with(
        result,
        review=review,
        output=mask(result.output),
        changed_files={mask(path): change for path, change in result.changed_files.items()},
        failed_calls=[_with(call, error=mask(call.error)) for call in result.failed_calls],
        call_excerpts=mask(result.call_excerpts),
        result_excerpts=mask(result.result_excerpts),
        problems=masked(result.problems),
        warnings=list(map(mask, result.warnings)),
        assertions=[
            _with(each, reason=reason(position, each), value=mask(each.value))
            for position, each in enumerate(result.assertions)
        ],
    )


def _with(model: _Model, **fields: object) -> _Model:
    """Return a copy of `model` with these fields, or `model` itself if they are unchanged.

    That keeps a large run from being in memory twice.
    """
    is_same = all(getattr(model, name) == value for name, value in fields.items())
    return model if is_same else model.model_copy(update=fields)
