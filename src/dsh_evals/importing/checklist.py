"""Loads the assertions of `--checks`, and applies them to every imported trace."""

import re
import threading
from dataclasses import replace
from pathlib import Path

from dsh_assertions import CHECKS, Check, ModelError, Verdict
from dsh_dataset_loader import Assertion, Case, DatasetError
from dsh_dataset_loader.assertion import TRANSCRIPT
from dsh_dataset_loader.assertion_types import COMPARING
from dsh_dataset_loader.loader import load_checklist
from dsh_provider import Attempt
from dsh_provider.dsh.log_replay import UNREADABLE
from dsh_provider.imported import check_imported
from dsh_provider.secrets.masking import Masker

from ..config.project import require_usable, warn_about
from ..grading.masked_evidence import MISLED, misled_by_stand_ins
from .found import Found, HarborTrial

DOMAIN = "imported"

_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
# It is never run, since its verdict comes from Harbor.
_REWARD = Assertion.model_construct(type="harborReward", config={"tests": "tests"})
_UNRECORDED = {
    "dsh.health.rootCompleted": "how each turn ended",
    "dsh.health.toolErrors": "whether a call failed",
    "dsh.health.subagents": "how each subagent ended",
}


class Checklist:
    """Applies the assertions of a `--checks` file to imported traces.

    Creating it raises `DatasetError` for each assertion that no imported trace could answer.
    """

    def __init__(self, file: Path | None) -> None:
        self.case = case = replace(load_checklist(file, DOMAIN, CHECKS), id=DOMAIN)
        if faults := [
            case.place_of(leaf).fault(f"`{leaf.type}` {why}")
            for leaf in case.leaves()
            if (why := _why_impossible(leaf))
        ]:
            raise DatasetError(faults)
        require_usable([case])
        warn_about([case])
        self.checks: list[Check] = [
            CHECKS[leaf.type].model_validate(leaf.config or {})
            for leaf in case.leaves()
            if leaf.is_ours
        ]
        written = case.place.at("assert").value or []
        self._asks_for_health = any(Assertion.type_of(a) == "executionHealth" for a in written)

    def case_for(self, case_id: str, found: Found, masker: Masker, known: Case | None) -> Case:
        """Build the case that grades an imported trace: the `--checks` assertions and its prompt.

        The prompt is masked, and a Harbor trial also gets an assertion for its reward. `known` is
        the case so far, if it has other trials.
        """
        prompt, trace = (known and known.prompt) or masker.text(found.prompt), found.attempt.trace
        metadata: dict[str, object] = {"caseId": case_id, "domain": DOMAIN}
        misled = set(misled_by_stand_ins(self.case, trace, masker) if trace else ())
        if misled := misled.union(known.metadata.get(MISLED, ()) if known else ()):
            metadata[MISLED] = sorted(misled)
        return replace(
            self.case,
            id=case_id,
            description=masker.text(found.harbor.task if found.harbor else found.origin),
            assertions=[*self.case.assertions, *([_REWARD] if found.harbor else [])],
            prompt=prompt,
            vars={"prompt": prompt},
            metadata=metadata,
        )

    def check(
        self, attempt: Attempt, stop: threading.Event, harbor: HarborTrial | None = None
    ) -> list[str]:
        """Run the checks on an imported attempt, and add their verdicts and any Harbor reward.

        Default health rules that the log's format cannot answer are dropped. Return what those
        would have checked.
        """
        check_imported(attempt, self.checks, stop, is_graded=bool(harbor))
        if harbor and harbor.reward:
            self._add_reward(attempt, harbor.reward, harbor.why_no_trace)
            return []
        if self._asks_for_health or attempt.error or not attempt.trace or attempt.trace.omission():
            return []
        return _drop_unrecorded_rules(attempt)

    def _add_reward(self, attempt: Attempt, reward: Verdict, why_no_trace: str | None) -> None:
        """Add Harbor's reward to an attempt's verdicts.

        The health verdict is cleared, unless `--checks` asks for it. A trial with no trace gets a
        warning, and its pass becomes an error if an assertion needs the answer.
        """
        if not self._asks_for_health:
            attempt.verdicts[0] = Verdict()
        attempt.verdicts.append(reward)
        if why_no_trace:
            attempt.warnings.append(f"the trial has no trace: {why_no_trace}")
        if why_no_trace and reward.passed and not all(leaf.is_ours for leaf in self.case.leaves()):
            why = f"the checks need the agent's answer, and there is no trace: {why_no_trace}"
            attempt.verdicts, attempt.error = [], ModelError(code=UNREADABLE, message=why)


def _drop_unrecorded_rules(attempt: Attempt) -> list[str]:
    """Remove from an attempt's health verdict the rules that its log's format cannot answer.

    Return what they would have checked, and add a warning that names it. OpenAI's messages, for
    one, never say whether a call failed, so each would end in error.
    """
    health = attempt.verdicts[0]
    unrecorded = [rule for rule in health.undecided if rule.metric in _UNRECORDED]
    health.rules = [rule for rule in health.rules if rule not in unrecorded]
    lacks = [_UNRECORDED[rule.metric] for rule in unrecorded]
    if lacks:
        health.warnings.append(f"not checked, as it is not recorded: {', '.join(lacks)}")
    return lacks


def _why_impossible(leaf: Assertion) -> str | None:
    if leaf.is_ours and CHECKS[leaf.type].needs_workspace:
        other = "use `python`" if leaf.type == "check" else "check the calls with `toolBehavior`"
        return f"needs the agent's workspace, which a log does not hold; {other}"
    if set(leaf.sees or ()) - {TRANSCRIPT}:
        return f"cannot be shown files, which a log does not hold; write `sees: [{TRANSCRIPT}]`"
    if leaf.base_type == "cost":
        return "needs prices, which a log does not hold; remove it"
    if leaf.type in COMPARING:
        return "compares candidates, and an import has only one; remove it"
    # Filled in, a stranger's words could become a script, a pattern or a file's name.
    if _PROMPT.search(f"{leaf.value} {leaf.config} {leaf.metric}"):
        return (
            "gets no `{{ prompt }}` in an import; show a judge the dialogue with "
            f"`sees: [{TRANSCRIPT}]`, or read `vars.prompt` in a script"
        )
    return None
