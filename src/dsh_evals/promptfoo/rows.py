"""What promptfoo is told about one trial, and how its row of results is read back."""

from typing import Any

from dsh_assertions import Verdict
from dsh_assertions.promptfoo import grading_result
from dsh_dataset_loader import Assertion, Case
from dsh_dataset_loader.assertion_types import COMPARING
from dsh_provider import Attempt
from dsh_provider.candidate import EvalData
from dsh_provider.view import compact_view, token_usage

from ..store import AssertionResult, TrialRecord, TrialResult

Json = dict[str, Any]

SKIPPED = "skipped in a rehearsal, which asks no model"

_ERRORED = 2
_GUARDS = "limits and integrity"
# promptfoo calls these failures, but they say nothing about the agent.
_NO_VERDICT = (
    "Invalid regex pattern",
    "Invalid select-best verdict",
    "Webhook error",
    "Scoring function error",
    "Assertion aggregation error",
)
# And it calls these errors, though it is the answer that they cannot digest.
_UNFIT_ANSWER = ("Transform failed", "Transform function did not return")


def response(record: TrialRecord, prompt: str, caps: EvalData, error: str | None) -> Json:
    attempt = record.attempt
    calls = attempt.trace.calls() if attempt.trace else []
    turns = attempt.trace.root.turns if attempt.trace else []
    skills = [c.arguments for c in calls if c.name == "skill" and isinstance(c.arguments, dict)]
    fields = {
        "prompt": prompt,
        "output": attempt.answer,
        "error": error,
        "tokenUsage": token_usage(attempt),
        "cost": record.cost,
        "latencyMs": attempt.seconds and round(attempt.seconds * 1000),
        "finishReason": "length" if turns and turns[-1].outcome == "max-tokens" else "stop",
        "metadata": {
            "dsh": compact_view(attempt, caps),
            **({"skillCalls": skills} if skills else {}),
            # Else an error text with "429" in it starts promptfoo's own back-off.
            **({"rateLimitRetryable": False} if error else {}),
        },
    }
    return {name: value for name, value in fields.items() if value is not None}


def stored_check(index: int) -> Json:
    """An assertion that returns one of the results in the response's `metadata.checks`."""
    return {"type": "javascript", "value": f"context.providerResponse.metadata.checks[{index}]"}


def own_results(case: Case, attempt: Attempt, *, rehearsal: bool) -> list[Json]:
    """One for each of our assertions, then one for the guards, which `score.cjs` reads."""
    ours = [assertion for assertion in case.leaves() if assertion.is_ours]
    guards = Verdict(rules=attempt.guards)
    metrics: dict[str, float] = {}
    for verdict in (*attempt.verdicts, guards):
        for name, value in verdict.metrics.items():
            metrics[name] = min(value, metrics.get(name, value))
    scoring = {
        # The first verdict is that of executionHealth.
        "vetoes": list(
            dict.fromkeys(v.reason for v in (guards, attempt.verdicts[0]) if not v.passed)
        ),
        "weights": [_weight(a) for a in case.assertions if rehearsal or a.type not in COMPARING],
        "metrics": metrics,
    }
    pairs = zip(ours, attempt.verdicts, strict=True)
    return [
        *(_result(a.type, verdict) for a, verdict in pairs),
        _result(_GUARDS, guards, **scoring),
    ]


def _weight(assertion: Assertion) -> float:
    return 1 if assertion.weight is None else assertion.weight


def _result(name: str, verdict: Verdict, **more: Any) -> Json:
    broken = [[rule.metric, str(rule)] for rule in verdict.rules if not rule.passed]
    labels = {"assertion": {"type": name, "value": ""}, "metadata": {"broken": broken, **more}}
    return grading_result(verdict) | labels


def replayed(result: TrialResult) -> Json:
    """A whole earlier grade, as the result of a single assertion."""
    return {
        "pass": result.status == "pass",
        "score": result.score or 0,
        "reason": "\n".join(result.reasons) or "Passed",
        "namedScores": result.metrics,
        "componentResults": [
            {"pass": a.passed, "score": a.score, "reason": a.reason, "assertion": {"type": a.name}}
            for a in result.assertions
        ],
    }


def error_of(row: Json) -> str | None:
    """Without its stack trace."""
    if row.get("failureReason") != _ERRORED and (row.get("gradingResult") or {}).get(
        "componentResults"
    ):
        return None
    return str(row.get("error")).split("\n    at ")[0].removeprefix("Error: ")


def read_row(row: Json, ungraded: TrialResult) -> TrialResult:
    error = error_of(row)
    if error and error.startswith(_UNFIT_ANSWER):
        failure = {"status": "fail", "causes": ["transform"], "reasons": [f"transform: {error}"]}
        return ungraded.model_copy(update=failure)
    if error:
        return _error(ungraded, [error])
    grading = row["gradingResult"]
    parts = grading["componentResults"]
    if problems := [problem for part in (*parts, grading) if (problem := _problem(part))]:
        return _error(ungraded, problems)
    broken = [] if row["success"] else _broken(parts, grading["reason"])
    return ungraded.model_copy(
        update={
            "status": "pass" if row["success"] else "fail",
            "score": row["score"],
            "metrics": row.get("namedScores") or {},
            "causes": list(dict.fromkeys(cause for cause, _ in broken)),
            "reasons": list(dict.fromkeys(reason for _, reason in broken)),
            "assertions": [
                AssertionResult(
                    name=_name(part),
                    passed=part["pass"],
                    score=part["score"],
                    reason=part.get("reason") or "",
                )
                for part in parts
            ],
        }
    )


def _error(ungraded: TrialResult, problems: list[str]) -> TrialResult:
    code = "JUDGE" if any("judge" in problem for problem in problems) else "ASSERTION"
    reasons = [f"{code}: {problem}" for problem in dict.fromkeys(problems)]
    return ungraded.model_copy(update={"causes": [code], "reasons": reasons})


def _problem(part: Json) -> str | None:
    reason = part.get("reason") or ""
    if (part.get("metadata") or {}).get("graderError"):
        return f"the judge gave no verdict: {reason}"
    return reason if reason.startswith(_NO_VERDICT) else None


def _name(part: Json) -> str:
    assertion = part.get("assertion") or (part.get("metadata") or {}).get("assertionSet") or {}
    return str(assertion.get("metric") or assertion.get("type") or "assertion")


def _broken(parts: list[Json], overall: str) -> list[tuple[str, str]]:
    """Each failed rule with its reason. The members of a set that passed are no cause."""
    broken: list[tuple[str, str]] = []
    excused = 0
    for part in parts:
        members = len(part.get("componentResults") or [])
        ours = (part.get("metadata") or {}).get("broken")
        if excused:
            excused -= 1
        elif members and part["pass"]:
            excused = members
        elif ours is not None and (not part["pass"] or _name(part) == "executionHealth"):
            broken += [(metric, reason) for metric, reason in ours]
        elif not part["pass"]:
            broken.append((_name(part), f"{_name(part)}: {part.get('reason')}"))
    last = overall.rpartition("\n")[2]
    if last.startswith("the score ") or not broken:
        broken.append(("threshold", f"threshold: {last}"))
    return broken
