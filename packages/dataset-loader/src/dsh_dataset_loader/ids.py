"""The id of a case that gives none."""

import hashlib
import unicodedata
from pathlib import Path

_MAX_LENGTH = 100
# Punctuation that tells two descriptions apart, as symbols do: `C#` and `C`.
_TELLING = "#%&*@"


def derived_id(domain: str, file: Path, description: str) -> str:
    """The words of all three, in any script. It does not depend on the other cases."""
    parts = (unicodedata.normalize("NFC", part) for part in (domain, file.stem, description))
    text = " ".join(dict.fromkeys(parts)).lower()
    kinds = [unicodedata.category(character)[0] for character in text]
    words = "".join(c if kind in "LMN" else " " for c, kind in zip(text, kinds, strict=True))
    slug = "-".join(words.split())
    if slug and len(slug) <= _MAX_LENGTH and "S" not in kinds and set(text).isdisjoint(_TELLING):
        return slug
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{slug[:_MAX_LENGTH].rstrip('-')}-{digest}".lstrip("-")
