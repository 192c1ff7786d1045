"""Takes a candidate apart into the parts of `analysis/parts.py`, and makes candidates of parts."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import unified_diff
from pathlib import Path
from typing import Any

from dsh_provider import Agent, Candidate
from dsh_provider.dsh.home import copy_or_link, make_disposable, private_parts, settings_of
from dsh_provider.dsh.needs import home_patches
from dsh_provider.dsh.patches import adds_plugins
from dsh_provider.dsh.skills import skill_name
from dsh_provider.files.fixture import Fixture
from dsh_provider.files.tree import copy_entry, remove

from ..analysis.parts import CWD_TEXT, HOME_TEXT, INSTRUCTIONS, SPLIT_SETTINGS, kind_of, paragraphs
from .fingerprint import Fingerprints

_AGENTS_FILE, _SKILLS = "AGENTS.md", "skills"
_FIELDS = {field.alias or name: name for name, field in Candidate.model_fields.items()}
# Settings that only make sense together are one part. So no key is sent to another endpoint.
_PART_OF = {"baseUrl": "model", "provider": "model", "price": "model", "inPlace": "cwd"}
_PART_OF |= {"dshBin": "dshVersion"}
_LONGEST_FILE_SHOWN = 100_000
_SAME_TEXT = (
    "Its own text is the same. What may differ is a script that it runs, a module that it imports, "
    "a file that it reads, or a file's mode."
)


@dataclass(frozen=True)
class Part:
    """Represents one piece of a candidate, such as a skill, a server, a paragraph or a setting."""

    id: str
    value: Any
    """JSON data that changes whenever the part does. For a paragraph, its text."""
    owner: Agent
    source: Any = None
    """A skill's folder, a patch's file or a server's settings."""
    in_home: bool = False

    @property
    def location(self) -> list[Path]:
        """Return the paths from which this part of a candidate loads further files.

        The part's `value` does not cover those files.
        """
        candidate, kind = self.owner.candidate, kind_of(self.id) or self.id
        paths: Sequence[Path | None] = []
        if kind == "mcp":
            paths = [self.source.cwd, *self.source.files]
        elif kind == "patch" and adds_plugins(self.source):
            paths = [self.source]
        elif kind == "dshHome" and any(map(adds_plugins, home_patches(self.owner))):
            paths = [self.owner.home]
        elif kind == "cwd" and candidate.in_place:
            paths = [candidate.cwd]
        elif kind == "readable":
            paths = candidate.readable
        return [path.resolve() for path in paths if path]


def split_parts(agent: Agent, fingerprints: Fingerprints) -> list[Part]:
    """Split a candidate into its paragraphs, skills, servers, patches, DSH home and `cwd`."""
    candidate = agent.candidate

    def of_text(name: str, text: str) -> list[Part]:
        return [Part(*each, agent) for each in paragraphs(name, text).items()]

    parts = of_text(INSTRUCTIONS, candidate.instructions or "")
    parts += [
        Part(f"skill:{skill_name(folder)}", fingerprints.skill(folder), agent, folder)
        for folder in candidate.skills
    ]
    parts += [
        Part(f"mcp:{server.name}", fingerprints.server(server), agent, server)
        for server in candidate.mcp_servers
    ]
    parts += [
        Part(f"patch:{patch.name}", fingerprints.patch(patch), agent, patch)
        for patch in candidate.patches
    ]
    rest = []
    for path in settings_of(agent.home, candidate.profile) if agent.home else []:
        if path.name == _AGENTS_FILE and (text := _text_of(path)) is not None:
            parts += of_text(HOME_TEXT, text)
        elif path.name == _SKILLS and path.is_dir():
            for entry in _entries_of(path):
                if name := skill_name(entry):
                    digest_of = fingerprints.skill if entry.is_dir() else fingerprints.content
                    value = digest_of(entry)
                    parts.append(Part(f"skill:{name}", value, agent, entry, in_home=True))
                else:
                    rest.append(f"{_SKILLS}/{entry.name} {fingerprints.content(entry)}")
        else:
            rest.append(f"{path.name} {fingerprints.content(path)}")
    parts += [Part("dshHome", rest, agent)] if rest else []
    if candidate.cwd and not candidate.in_place:
        fixture = fingerprints.fixture(candidate.cwd).without_private()
        if (text := _text_of(candidate.cwd / _AGENTS_FILE)) is not None:
            parts += of_text(CWD_TEXT, text)
            fixture = Fixture(fixture.root, dict(fixture.entries))
            del fixture.entries[_AGENTS_FILE]
        parts.append(Part("cwd", fixture.digest, agent))
    return list(_with_distinct_ids(parts))


def all_parts(agent: Agent, fingerprints: Fingerprints) -> dict[str, Part]:
    """Return all parts of a candidate by their ids, its other settings among them."""
    parts = {part.id: part for part in split_parts(agent, fingerprints)}
    values: dict[str, dict[str, Any]] = {n: {n: p.value} for n, p in parts.items() if ":" not in n}
    for name, value in fingerprints.candidate(agent).items():
        if name not in SPLIT_SETTINGS and (part_id := _part_of(name)) in _FIELDS:
            values.setdefault(part_id, {})[name] = value
    return parts | {name: Part(name, value, agent) for name, value in values.items()}


def _part_of(setting: str) -> str:
    return _PART_OF.get(setting, setting.partition(".")[0])


def _with_distinct_ids(parts: Sequence[Part]) -> Iterator[Part]:
    """Yield the parts, with a number added to each id that an earlier part already has."""
    seen = Counter[str]()
    for part in parts:
        seen[part.id] += 1
        yield replace(part, id=f"{part.id} ({seen[part.id]})") if seen[part.id] > 1 else part


def _entries_of(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.glob("[!.]*") if entry.exists())


def _text_of(file: Path) -> str | None:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        return None


def diff_of(old: Part | None, new: Part | None, fingerprints: Fingerprints) -> str:
    """Return a unified diff between two versions of a candidate's part, such as a skill.

    If their texts are equal, it returns a sentence on what else may differ.
    """
    before, after = (_texts_of(part, fingerprints) if part else {} for part in (old, new))
    lines: list[str] = []
    for name in {**before, **after}:
        sides = [own.get(name, "").splitlines() for own in (before, after)]
        if changed := list(unified_diff(sides[0], sides[1], lineterm=""))[3:]:
            lines += [f"@@ {name} @@", *changed] if name else changed
    return "\n".join(lines) or _SAME_TEXT


def _texts_of(part: Part, fingerprints: Fingerprints) -> dict[str, str]:
    """Return the texts to show in a diff of a candidate's part, by the file that holds each."""

    def shown(file: Path) -> str:
        is_short = file.is_file() and file.stat().st_size <= _LONGEST_FILE_SHOWN
        return (is_short and _text_of(file)) or f"(content {fingerprints.content(file)})"

    if isinstance(path := part.source, Path):
        if not path.is_dir():
            return {"": shown(path)}
        entries = fingerprints.fixture(path).for_agent.entries
        return {name: shown(path / name) for name in sorted(entries) if entries[name].is_file}
    if isinstance(part.value, dict):
        lines = (f"{n}: {json.dumps(v, ensure_ascii=False)}" for n, v in part.value.items())
        return {"": "\n".join(lines)}
    return {"": str(part.value)}


@dataclass
class Mixer:
    """Makes candidates from the parts of one or two `originals`.

    The user's files stay as they are. A DSH home or a `cwd` that must change is copied to `folder`.
    """

    originals: Sequence[Agent]
    fingerprints: Fingerprints
    folder: Path

    def __post_init__(self) -> None:
        self.parts = [all_parts(agent, self.fingerprints) for agent in self.originals]
        """The parts of each original."""

    def candidate(self, label: str, parts: Sequence[Part]) -> Candidate:
        """Build a candidate that has just the given parts, such as skills and paragraphs.

        A DSH home or a `cwd` that must change is copied first. A setting that is no part, such as a
        time-out, is taken from the first original candidate.
        """
        first = self.originals[0].candidate
        by_id = {part.id: part for part in parts}
        fields: dict[str, Any] = {}
        for alias, name in _FIELDS.items():
            part_id = _part_of(alias)
            if part_id in by_id or part_id not in self.parts[0]:
                owner = by_id[part_id].owner.candidate if part_id in by_id else first
                fields |= {name: getattr(owner, name)} if name in owner.model_fields_set else {}
        fields |= {
            "label": label,
            "instructions": self._text(INSTRUCTIONS, parts, lambda a: a.candidate.instructions),
            "patches": list(dict.fromkeys(p.source for p in parts if kind_of(p.id) == "patch")),
            "skills": [p.source for p in parts if kind_of(p.id) == "skill" and not p.in_home],
            "mcp_servers": [p.source for p in parts if kind_of(p.id) == "mcp"],
            "eval_data": self._eval_data(),
        }
        candidate = Candidate.model_construct(**fields)
        owner_of_home = by_id["dshHome"].owner if "dshHome" in by_id else self._without("dshHome")
        folders = {"dsh_home": self._home(owner_of_home, candidate.profile, parts)}
        if candidate.cwd and not candidate.in_place:
            folders["cwd"] = self._cwd(by_id["cwd"].owner, candidate.cwd, parts)
        return candidate.model_copy(update=folders)

    def _without(self, part_id: str) -> Agent:
        sides = zip(self.originals, self.parts, strict=True)
        return next(agent for agent, own in sides if part_id not in own)

    def _eval_data(self) -> Any:
        """Return `evalData` settings that mask every secret that any original candidate masks."""
        every = [agent.candidate.eval_data for agent in self.originals]
        secrets = {
            name: list(dict.fromkeys(item for each in every for item in getattr(each, name)))
            for name in ("additional_secret_keys", "additional_secret_paths")
        }
        return every[0].model_copy(update={n: found for n, found in secrets.items() if found})

    def _is_as_in(self, owner: Agent, parts: Sequence[Part], among: Callable[[Part], bool]) -> bool:
        """Return whether `parts` equal the agent `owner`'s own, in those that `among` selects."""
        own = self.parts[self.originals.index(owner)].values()
        return [p.value for p in own if among(p)] == [p.value for p in parts if among(p)]

    def _text(
        self, kind: str, parts: Sequence[Part], whole: Callable[[Agent], str | None]
    ) -> str | None:
        """Join the paragraphs of one `kind` among `parts` into a text. None if there are none.

        If an original candidate has just those paragraphs, its own text is returned unchanged.
        """
        for agent in self.originals:
            if self._is_as_in(agent, parts, lambda part: kind_of(part.id) == kind):
                return whole(agent)
        return "\n\n".join(part.value for part in parts if kind_of(part.id) == kind) or None

    def _home(self, owner: Agent, profile: str, parts: Sequence[Part]) -> Path | None:
        """Return the DSH home for a candidate that is made of `parts`.

        That is `owner`'s `dshHome` setting if its skills and `AGENTS.md` fit the parts. Otherwise
        it is a new copy of that home, changed to fit.
        """
        if self._is_as_in(owner, parts, lambda p: p.in_home or kind_of(p.id) == HOME_TEXT):
            return owner.candidate.dsh_home
        home = self._new_folder()
        make_disposable(owner.home, profile, home)
        for private in filter(os.path.isfile, private_parts(owner.home) if owner.home else []):
            remove(home / private.name)
            (home / private.name).symlink_to(private)  # A killed run must leave no copy of it.
        remove(home / _SKILLS)
        (home / _SKILLS).mkdir()
        others = (
            [e for e in _entries_of(owner.home / _SKILLS) if not skill_name(e)]
            if owner.home
            else []
        )
        for entry in (*others, *(part.source for part in parts if part.in_home)):
            copy_or_link(entry, home / _SKILLS / entry.name)
        self._write_text(HOME_TEXT, parts, home, lambda agent: agent.home)
        return home

    def _cwd(self, owner: Agent, cwd: Path, parts: Sequence[Part]) -> Path:
        """Return the working folder for a candidate that is made of `parts`.

        That is `cwd` if its `AGENTS.md` fits the parts, or else a new copy that is changed to fit.
        """
        if self._is_as_in(owner, parts, lambda part: kind_of(part.id) == CWD_TEXT):
            return cwd
        copy, fixture = self._new_folder(), self.fingerprints.fixture(cwd).without_private()
        copy.mkdir()
        for path, entry in fixture.entries.items():
            copy_entry(fixture.root / path, copy / path, entry)
        self._write_text(CWD_TEXT, parts, copy, lambda agent: agent.candidate.cwd)
        return copy

    def _write_text(
        self, kind: str, parts: Sequence[Part], to: Path, folder: Callable[[Agent], Path | None]
    ) -> None:
        def whole(agent: Agent) -> str | None:
            return _text_of(own / _AGENTS_FILE) if (own := folder(agent)) else None

        remove(to / _AGENTS_FILE)
        if text := self._text(kind, parts, whole):
            (to / _AGENTS_FILE).write_text(text, encoding="utf-8")

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), "copy")
