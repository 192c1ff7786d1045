"""What the sibling packages build on, beyond the names in the package itself.

They are released apart from it, so these names stay, wherever their code moves.
"""

from .assertion_types import COMPARING, JUDGED, NEEDS_LIST, NEEDS_TEXT, SCRIPTED, TRACED
from .checklist import load_checklist
from .document import Place
from .faults import nearest
from .fields import File, Label, Section, Strict, inside_workspace
from .files import is_reference, load_provider, map_texts, script_path
from .promptfoo import literal, native_assertion, to_test
from .scalars import resolve
from .sees import CHANGES, TRANSCRIPT, seen_globs
from .tables.unloaded import unloaded_tables
from .usability import cautions, refusals, why_unusable
from .value_shapes import listed
from .variables import fill

__all__ = [
    "CHANGES",
    "COMPARING",
    "JUDGED",
    "NEEDS_LIST",
    "NEEDS_TEXT",
    "SCRIPTED",
    "TRACED",
    "TRANSCRIPT",
    "File",
    "Label",
    "Place",
    "Section",
    "Strict",
    "cautions",
    "fill",
    "inside_workspace",
    "is_reference",
    "listed",
    "literal",
    "load_checklist",
    "load_provider",
    "map_texts",
    "native_assertion",
    "nearest",
    "refusals",
    "resolve",
    "script_path",
    "seen_globs",
    "to_test",
    "unloaded_tables",
    "why_unusable",
]
