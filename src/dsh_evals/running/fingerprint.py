"""Computes the digests that tell whether a case or a candidate has changed.

A digest covers the contents of the files it refers to and never their place on disk, so that
two checkouts agree.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsh_assertions import Check, ToolBehavior
from dsh_dataset_loader import Assertion, Case
from dsh_dataset_loader.files import script_path
from dsh_provider import Agent, WorkspaceSpec
from dsh_provider.dsh.home import agents_settings_of, settings_of, variables_of
from dsh_provider.files.fixture import Fixture, exam_of_skill
from dsh_provider.files.tree import file_digest
from dsh_provider.spec.candidate import McpServer
from dsh_provider.workspace.shell_text import SCRIPT_NAME, files_named_by

from ..errors import RefusalError
from ..grading.case_scripts import has_scripts

# These change how a run is stored, priced or timed, and not what the agent does.
_NOT_THE_AGENT = {"label", "price", "replay", "eval_data"}
_NOT_THE_AGENT |= {"initialize_timeout_ms", "request_timeout_ms", "shutdown_timeout_ms"}
_NOT_THE_SANDBOX = {"source", "files", "setup", "teardown", "image", "dockerfile", "build_seconds"}
_NOT_THE_SANDBOX |= {"compose", "harbor", "verifiers"}
_TOKENS_LEFT_OUT = 10_000_000
"""Stored candidates lack this limit in their settings, since it was their default."""
_PATH_SETTINGS = {"patches", "cwd", "dsh_bin", "dsh_home", "process_cwd", "readable"}
_PATH_SETTINGS |= {"skills", "mcp_servers"}


def digest(value: Any) -> str:
    """Return a short hash of JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _filled(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table row without its empty cells, so that a new column changes no fingerprint."""
    return {name: cell for name, cell in cells.items() if cell != ""}


def _readable_vars(case: Case) -> dict[str, Any]:
    """Return the vars of a case that grading can read, for the case's fingerprint.

    A table row is included only if the case has a script or its own judge settings. The cells that
    a case names are already in its texts.
    """
    if not (case.row and case.vars.get("row") == case.row.cells):
        return dict(case.vars)
    own_judging = [case.options.rubric_prompt, case.options.provider]
    own_judging += [leaf.rubric_prompt or leaf.provider for leaf in case.leaves()]
    is_read = has_scripts(case) or any(own_judging)
    return {**case.vars, "row": _filled(case.row.cells) if is_read else None}


class Fingerprints:
    """Computes the fingerprints of one project. It reads each file once."""

    def __init__(self, datasets: Path, load_fixture: Callable[[Path], Fixture]) -> None:
        self._datasets = datasets
        self.fixture = load_fixture
        self._known: dict[Path, str] = {}
        self._in_case: dict[str, str] = {}
        """For a check's digest, the one that stands for it in a case's, where they differ."""

    def task(self, case: Case, planned: WorkspaceSpec | None = None) -> str:
        """Return the digest of what a case gives the agent: prompts, files, hooks and sandbox."""
        workspace = case.workspace
        return digest(
            {
                "turns": [case.prompt, *case.follow_ups],
                **({"newSessions": case.new_sessions} if case.new_sessions else {}),
                "from": self.content(workspace.source),
                "files": workspace.files,
                "hooks": [
                    self._command(hook, case) for hook in (workspace.setup, workspace.teardown)
                ],
                "patches": [self.patch(patch) for patch in case.runtime.patches],
                **({"user": case.user.model_dump(exclude_defaults=True)} if case.user else {}),
                **(self._sandbox(planned) if planned else {}),
                **({"row": _filled(case.row.cells)} if case.row and workspace.setup else {}),
            }
        )

    def _sandbox(self, workspace: WorkspaceSpec) -> dict[str, Any]:
        """Return the sandbox settings that enter a case's fingerprint.

        Defaults are left out, so that a new setting changes no old case's fingerprint.
        """
        settings = workspace.model_dump(
            mode="json", exclude=_NOT_THE_SANDBOX, exclude_defaults=True
        )
        if workspace.dockerfile and workspace.image:
            settings["image"] = workspace.image
        if workspace.readable:
            settings["readable"] = [path.name for path in workspace.readable]
        if workspace.folders:
            settings["folders"] = {at: self.content(path) for at, path in workspace.folders.items()}
        # The agent never gets a step's solution.
        unseen = {"steps": {"__all__": {"solution"}}}
        harbor = workspace.harbor and workspace.harbor.model_dump(
            exclude=unseen, exclude_defaults=True
        )
        if harbor:
            settings["harbor"] = json.dumps(harbor, sort_keys=True, default=self.content)
        for name, verifier in workspace.verifiers.items():
            settings[f"verifier {name}"] = [self.content(verifier.source), self._sandbox(verifier)]
        return settings

    def grading(self, case: Case, check_keys: list[str]) -> str:
        """Return the digest of how a trial of the case is graded."""
        return digest(
            {
                "assert": [self._assertion(assertion) for assertion in case.assertions],
                "checks": [self._in_case.get(key, key) for key in check_keys],
                "threshold": case.threshold,
                "options": self._scripts(case.options.model_dump(exclude_defaults=True)),
                "limits": case.limits.model_dump(exclude_none=True),
                "vars": _readable_vars(case),
                "fresh": case.runtime.fresh,
            }
        )

    def check(self, check: Check, case: Case) -> str:
        """Return the digest of a check's config and of the files that it reads."""
        if isinstance(check, ToolBehavior) and "scope" in check.model_fields_set:
            return self._with_scope(check)
        inputs = check.inputs()
        if not (inputs.paths or inputs.commands):
            return digest(check.key)
        without_paths = check.model_copy(update={n: None for n, v in check if isinstance(v, Path)})
        contents = [self.content(path) for path in inputs.paths] or [None]
        commands = [self._command(command, case) for command in inputs.commands]
        row = [_filled(case.row.cells)] if case.row and commands else []  # Any of them may read it.
        return digest([without_paths.key, *contents, *commands, *row])

    def _with_scope(self, check: ToolBehavior) -> str:
        """Return the digest of a `toolBehavior` check that sets `scope` explicitly.

        For `scope: root`, it also notes the digest without the scope, which the case's fingerprint
        uses. Stored cases have `scope: tree` in their digests, and lack `scope: root`.
        """
        config = check.model_dump(mode="json", exclude_defaults=True, exclude={"scope"})
        without, own = (
            digest(f"{check.type} {json.dumps(config | scope, sort_keys=True)}")
            for scope in ({}, {"scope": check.scope})
        )
        if check.scope == "root":
            self._in_case[own] = without
        return own

    def candidate(self, agent: Agent) -> dict[str, Any]:
        """Return a candidate's settings as a flat mapping, to be compared key by key."""
        candidate = agent.candidate
        written = candidate.model_dump(
            mode="json", exclude=_NOT_THE_AGENT | _PATH_SETTINGS, exclude_defaults=True
        )
        model = written.pop("model", {})
        if written.get("limits", {}).get("tokens") == _TOKENS_LEFT_OUT:
            del written["limits"]["tokens"]
            written["limits"] = written["limits"] or None
        in_home = settings_of(agent.home, candidate.profile) if agent.home else []
        in_dotenv = variables_of(agent.home) if agent.home else {}
        settings = {
            "model": agent.model,
            "baseUrl": agent.endpoint and agent.endpoint.base_url,
            **{f"model.{k}": model.get(k) for k in ("api", "compat", "contextWindow", "input")},
            "model.headers": sorted(candidate.model.headers),
            **written,
            "patches": [f"{patch.name} {self.patch(patch)}" for patch in candidate.patches],
            "skills": [f"{folder.name} {self.skill(folder)}" for folder in candidate.skills],
            "mcpServers": [self.server(server) for server in candidate.mcp_servers],
            "cwd": None if candidate.in_place else self.content(candidate.cwd),
            "readable": [path.name for path in candidate.readable],
            "dshBin": candidate.dsh_bin
            and f"{candidate.dsh_bin.name} {self.content(candidate.dsh_bin)}",
            "dshHome": [f"{path.name} {self.content(path)}" for path in in_home],
            # A value may hold a password, as a URL can.
            "dshHome.env": [f"{name} {digest(in_dotenv[name])}" for name in sorted(in_dotenv)],
            "agentsHome": [
                f"{p.name} {self.content(p)}" for p in agents_settings_of(agent.variables)
            ],
            "variables": agent.ambient_settings or None,
        }
        return {name: value for name, value in settings.items() if value not in (None, [])}

    def skill(self, folder: Path) -> str:
        """Return the digest of a skill's folder, without the `evals` that the agent cannot see."""
        entries = sorted(set(folder.iterdir()) - {*exam_of_skill(folder), folder / ".git"})
        given = (each for each in entries if each.exists() and each.name != "__pycache__")
        return digest({each.name: self.content(each) for each in given})

    def server(self, server: McpServer) -> dict[str, Any]:
        """Return an MCP server's settings, with the digest of the scripts that they name."""
        scripts = [f for f in server.files if SCRIPT_NAME.search(f.name) or os.access(f, os.X_OK)]
        settings = server.model_dump(exclude={"cwd"}, exclude_defaults=True)
        return settings | {"scripts": digest(list(map(self.content, scripts)))}

    def content(self, path: Path | None) -> str | None:
        """Return the digest of a file's or a folder's content, or None if there is no path.

        Raises `RefusalError` if the path cannot be read.
        """
        if path is not None and path not in self._known:
            try:
                self._known[path] = (
                    self.fixture(path).digest if path.is_dir() else file_digest(path)
                )
            except OSError as error:
                raise RefusalError(f"cannot read {error.filename}: {error.strerror}") from error
        return self._known[path] if path else None

    def _command(self, command: str | None, case: Case) -> list[str | None]:
        """Return a command, and the digests of the files that it reads from the datasets."""
        if not command:
            return [""]
        hooks = f"{case.workspace.setup}\n{case.workspace.teardown}"
        files = files_named_by(command, case.file, self._datasets, hooks)
        return [command, *map(self.content, files.inputs)]

    def patch(self, patch: Path) -> str:
        """Return the digest of a patch and of the scripts that it names, such as an MCP server."""
        own = self.content(patch)
        names = SCRIPT_NAME.findall(patch.read_text(encoding="utf-8", errors="replace"))
        found = [
            path
            for name in names
            for path in (patch.parent / name, self._datasets / name.lstrip("/"))
            if os.path.isfile(path)
        ]
        return digest([own, *map(self.content, found)])

    def _assertion(self, assertion: Assertion) -> Any:
        left_out = {"members", "config"} if assertion.is_ours else {"members"}
        own = self._scripts(assertion.model_dump(exclude=left_out, exclude_none=True))
        return [own, *map(self._assertion, assertion.members or [])]

    def _scripts(self, value: Any) -> Any:
        """Return a copy of `value` with each `file://` script's path replaced by its digest."""
        if isinstance(value, dict):
            return {name: self._scripts(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._scripts(item) for item in value]
        if script := script_path(value):
            return [self.content(script), value.removeprefix(f"file://{script}")]
        return value
