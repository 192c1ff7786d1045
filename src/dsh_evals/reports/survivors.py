"""Describes what `rehearse --mutate` found, and formats its survivors as YAML to paste."""

from collections.abc import Sequence

from ..rehearsal.proof import Proof, Survivor
from ..rehearsal.transcribe import as_yaml
from ..text import plural

WHAT_TO_DO = (
    "A mutant is the reference with a part of its work missing, and a survivor is a mutant that "
    "passes. Paste the survivors into their case, and mend its assertions until they fail. If a "
    "survivor is good work, add its name to `rehearse: {allow: []}`."
)


def as_counterexamples(survivors: Sequence[Survivor]) -> str:
    return as_yaml({"counterexamples": {each.name: each.script for each in survivors}}).rstrip("\n")


def mutants_tried(proofs: Sequence[Proof]) -> str | None:
    """Return sentences that count the mutants, or None if the rehearsal had no `--mutate`."""
    if not (counts := [proof.mutants for proof in proofs if proof.mutants]):
        return None
    stopped, passed, undecided, same = (
        sum(getattr(each, name) for each in counts)
        for name in ("stopped", "passed", "undecided", "same_as_reference")
    )
    counted = stopped + passed + undecided
    text = f"The assertions stopped {stopped:,} of {plural(counted, 'mutant')}"
    text = text if counted else "No mutant counts"
    text += f", with {undecided:,} undecided." if undecided else "."
    if unlisted := passed - sum(len(proof.survivors) for proof in proofs):
        text += f" Passed but not listed: {unlisted:,} allowed, or ending as a listed mutant does."
    more = f" Not counted: {same:,} that ended with the reference's own files and answer."
    return text + (more if same else "")
