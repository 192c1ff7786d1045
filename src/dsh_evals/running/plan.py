"""Turns cases and candidates into tasks for the slots and entries for the manifest.

It also checks, before the first model call, that each case's container can start.
"""

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dsh_assertions import CHECKS, Check, HarborReward
from dsh_assertions.workspace import fill_variables
from dsh_dataset_loader import Assertion, Case, DatasetError, Fault
from dsh_dataset_loader.assertion_types import COMPARING
from dsh_provider import Agent, Lab, SetupError, Task, UserSpec, WorkspaceSpec, sandbox_for
from dsh_provider.clock import during
from dsh_provider.dsh.launcher import header_templates
from dsh_provider.dsh.versions import check_versions, is_pinned, runtime_name
from dsh_provider.image_check import check_image, check_verifier, with_variables
from dsh_provider.sandboxes.container.images import Images
from dsh_provider.secrets.environment import without_keys
from dsh_provider.secrets.masking import map_texts, mask_values
from dsh_provider.spec.harbor import MAIN

from ..config.project import Project
from ..config.secrets import Secrets
from ..errors import RefusalError
from ..executors import PlannedCase
from ..grading.judge_evidence import file_gatherers
from ..grading.promptfoo.install import PROMPTFOO_VERSION
from ..store import CandidateInfo, CaseInfo
from ..text import say, warn
from .fingerprint import Fingerprints, digest
from .mixing import split_parts
from .probe import Prober

_OUR_PACKAGES = ("dsh-evals", "dsh-provider", "dsh-assertions", "dsh-dataset-loader")
_CONTAINER_FIELDS = {"image", "dockerfile", "user", "workdir", "memory_mb", "cpus", "network"}
_CONTAINER_FIELDS |= {"compose"}

_Part = TypeVar("_Part")
_Built = TypeVar("_Built")


class Planner:
    """Plans cases and candidates, and raises every error that is known before a model call."""

    def __init__(self, project: Project, lab: Lab) -> None:
        self._project, self._lab = project, lab
        self.fingerprints = Fingerprints(project.datasets, lab.fixture)
        self._containers = _Containers(lab)
        self._built: dict[int, tuple[object, Any]] = {}

    def cases(self, cases: Sequence[Case]) -> list[PlannedCase]:
        """Return each case as a `PlannedCase`, with its task, checks and fingerprints.

        Raises one `DatasetError` with the faults of all cases.
        """
        planned, faults = [], []
        for position, case in enumerate(cases):
            try:
                planned.append(self._case(case, position))
            except SetupError as error:
                keys = ("workspace", "from") if case.workspace.source else ("workspace",)
                faults.append(case.place.at(*keys).fault(str(error)))
            except ValidationError as error:
                faults.append(_invalid(case, error))
        if faults:
            raise DatasetError(faults)
        return planned

    def candidate(
        self,
        label: str,
        agent: Agent,
        cases: Sequence[PlannedCase],
        *,
        probed: bool = True,
        stored: CandidateInfo | None = None,
    ) -> CandidateInfo:
        """Check that a candidate can run the cases, and return its entry for the manifest.

        It raises an error if the candidate cannot, and adds the digest of its `cwd` to the cases.
        With `probed`, the agent may be started once to record its system prompt and tools. `stored`
        is its entry in a resumed run.
        """
        candidate = agent.candidate
        self._require_no_exam_in(label, candidate.skills)
        kinds = [sandbox_for(candidate, each.task) for each in cases]
        for kind in set(kinds):
            if lack := kind.refusal(candidate, Task(prompt="")):
                raise RefusalError(f"{label} {lack}")
        if faults := [
            each.case.place.at("workspace").fault(f"for {label}, case {each.case.id} {refusal}")
            for each, kind in zip(cases, kinds, strict=True)
            if (refusal := kind.refusal(candidate, each.task, each.checks))
        ]:
            raise DatasetError(faults)
        if candidate.eval_data.raw_events:
            warn(
                f"Warning: {label} stores raw events, in which only the configured keys are "
                "masked. Read them before you share the run."
            )
        prober = Prober(self._lab, agent, stored)
        prober.check_runtime()
        launch = self._lab.launch(agent)
        patch_sets = dict.fromkeys(each.task.patches for each in cases)
        launches = {patches: self._lab.launch(agent, patches) for patches in patch_sets}
        if faults := [
            each.case.place.at("workspace").fault(problem)
            for each in cases
            if (problem := self._containers.problem(agent, each))
        ]:
            raise DatasetError(faults)
        for each, kind in zip(cases, kinds, strict=True):
            if each.task.workspace.network == "none" and not each.task.workspace.in_container:
                launches[each.task.patches].routing.require_model_address()
            if candidate.cwd and kind.rebuildable and not each.task.workspace.source:
                each.digests[candidate.cwd] = self._lab.fixture(candidate.cwd).digest
        tasks = [each.task for each in cases]
        settings = self.fingerprints.candidate(agent) | {"model": launch.model}
        settings = self._storable(settings, agent)
        parts = {part.id: part.value for part in split_parts(agent, self.fingerprints)}
        return CandidateInfo(
            label=label,
            fingerprint=digest(settings),
            settings=settings,
            parts=self._storable(parts, agent),
            given=prober.without_patches() if probed else None,
            given_with_patches=prober.with_patches(tasks, self.fingerprints) if probed else {},
            eval_data=candidate.eval_data.model_dump(exclude_unset=True),
            cwd=candidate.cwd and self._project.portable(candidate.cwd),
            readable=list(map(self._project.portable, candidate.readable)),
            sandboxes=sorted({kind.level(candidate) for kind in set(kinds)}),
            key_variables=[
                n for n, value in agent.variables.items() if value.strip() in agent.keys
            ],
        )

    def _require_no_exam_in(self, label: str, skills: Sequence[Path]) -> None:
        for folder in map(Path.resolve, skills):
            others = set(self._lab.exam.protected) - {folder / "evals"}
            if any(path.is_relative_to(folder) for path in others):
                raise RefusalError(
                    f"{label} would be given cases, runs or keys with its skill {folder}; "
                    "move the skill into a folder of its own"
                )

    def mask(self, text: str) -> str:
        """Return a text with the API keys, and whatever looks like a secret, masked."""
        return self._lab.masker().text(text)

    def require_gateway(self, label: str, agent: Agent) -> None:
        """Refuse a candidate whose requests might not pass the gateway, which `--offline` needs."""
        if not self._lab.launch(agent).routing.models:
            raise RefusalError(
                f"--offline could not keep {label} from its model, since its route in the DSH "
                "home names no address; write the route's `baseURL` there"
            )

    def stored_check(self, stored: CaseInfo, key: str, case: Case) -> Check | None:
        """Rebuild a workspace check of a stored case from its fingerprint `key`.

        Returns None if the check was not stored, is invalid, or reads files that have changed.
        """
        kind, config = stored.workspace_checks.get(key, ("", {}))
        with suppress(KeyError, ValueError, RefusalError):
            check = CHECKS[kind].model_validate(config)
            paths = {n: self._project.root / v for n, v in check if isinstance(v, Path)}
            check = check.model_copy(update=paths)
            return check if self.fingerprints.check(check, case) == key else None
        return None

    def _storable(self, settings: dict[str, Any], agent: Agent) -> dict[str, Any]:
        """Return a candidate's settings or parts without its keys and the secrets written in it."""
        hide = partial(mask_values, values=agent.candidate.written_secrets)
        settings = self._lab.masker(agent.candidate.eval_data).verbatim(settings)
        return {
            name: map_texts(value, hide) if name.startswith(("env", "mcp")) else value
            for name, value in settings.items()
        }

    def _portable(self, check: Check) -> dict[str, Any]:
        paths = {n: Path(self._project.portable(v)) for n, v in check if isinstance(v, Path)}
        return check.model_copy(update=paths).model_dump(mode="json", exclude_defaults=True)

    def _cached(self, build: Callable[[_Part], _Built], part: _Part) -> _Built:
        """Return `build(part)`, cached by the identity of `part`. A table's cases share parts."""
        if id(part) not in self._built:
            self._built[id(part)] = part, build(part)  # Keep `part`, or its id may be reused.
        built: _Built = self._built[id(part)][1]
        return built

    def _case(self, case: Case, position: int) -> PlannedCase:
        checks = [self._cached(_check_of, leaf) for leaf in case.leaves() if leaf.is_ours]
        checks += file_gatherers(case)
        keys = [self.fingerprints.check(check, case) for check in checks]
        workspace = self._containers.with_image_digest(case, self._cached(_spec_of, case.workspace))
        task_fingerprint = self.fingerprints.task(case, workspace)
        grading, former = self.fingerprints.grading(case, keys), []
        if by_id := self._containers.with_image_id(workspace):
            former = [then := self.fingerprints.task(case, by_id), digest([then, grading])]
        task = Task(
            prompt=case.prompt,
            follow_ups=case.follow_ups,
            new_sessions=list(case.new_sessions),
            user=UserSpec.model_validate(case.user.model_dump()) if case.user else None,
            workspace=workspace,
            limits=case.limits.model_dump(exclude_none=True),
            patches=tuple(case.runtime.patches),
            fresh=case.runtime.fresh,
            serial=case.runtime.serial
            or case.options.run_serially
            or self._containers.is_serial(workspace),
            case_dir=case.file.parent,
            row=case.row_for_commands(),
        )
        masked = self._lab.masker().verbatim
        info = CaseInfo(
            id=case.id,
            domain=case.domain,
            category=case.category,
            description=masked(case.description),
            prompt=masked(case.prompt),
            task_fingerprint=task_fingerprint,
            fingerprint=digest([task_fingerprint, grading]),
            former_fingerprints=former,
            position=position,
            compares=any(assertion.type in COMPARING for assertion in case.assertions),
            must_pass=case.must_pass,
            expected_skills=case.expected_skills,
            limits=task.limits,
            workspace_checks={
                key: (check.type, self._lab.masker().arguments(self._portable(check)))
                for key, check in zip(keys, checks, strict=True)
                if check.needs_workspace
            },
        )
        paths = [*workspace.folders_to_copy(), *(path for c in checks for path in c.inputs().paths)]
        digests = {path: self._lab.fixture(path).digest for path in paths if path.is_dir()}
        return PlannedCase(case, task, checks, keys, info, digests)


def _check_of(assertion: Assertion) -> Check:
    return CHECKS[assertion.type].model_validate(assertion.config or {})


def _spec_of(workspace: BaseModel) -> WorkspaceSpec:
    return WorkspaceSpec.model_validate(workspace.model_dump())


def _invalid(case: Case, error: ValidationError) -> Fault:
    first = error.errors()[0]
    if case.row and first["loc"] == ("row",):
        return case.row.fault(first["msg"].removeprefix("Value error, "))
    problem = f"a rule is invalid once its vars are filled: {first['msg']}"
    return case.place.at("assert").fault(problem)


def require_two_candidates(cases: Sequence[Case], candidates: int) -> None:
    """Refuse assertions that compare answers if the run has only one candidate."""
    faults = [
        case.place.at("assert").fault(f"`{a.type}` compares candidates; run it with e2e:compare")
        for case in cases
        for a in case.assertions
        if a.type in COMPARING and candidates < 2
    ]
    if faults:
        raise DatasetError(faults)


def describe_suite(cases: Sequence[CaseInfo], shard: tuple[int, int] | None) -> dict[str, Any]:
    """Return the manifest fields that describe the selected cases of all shards together."""
    return {
        "suite_fingerprint": digest([[case.id, case.fingerprint] for case in cases]),
        "suite_case_ids": [case.id for case in cases] if shard else None,
    }


def versions(agents: Sequence[Agent]) -> dict[str, str]:
    """Return the versions of our packages, DSH and promptfoo, for the manifest."""
    own_binary = not any(is_pinned(agent.candidate) for agent in agents)
    ours = {name: version(name) for name in _OUR_PACKAGES}
    return {**ours, **check_versions(own_binary=own_binary), "promptfoo": PROMPTFOO_VERSION}


class _Containers:
    """Builds the container images of one run, and checks that each can start."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._images = lab, Images(say)
        self._problems: dict[tuple[str, str], str | None] = {}

    def with_image_digest(self, case: Case, workspace: WorkspaceSpec) -> WorkspaceSpec:
        """Return a workspace with the digests of its container's and its verifiers' images.

        A workspace without a container is returned unchanged. Raises `SetupError` if an image is
        unknown, or if it would be built from the case's own folder.
        """
        if not workspace.in_container:
            return workspace
        if workspace.dockerfile and case.file.resolve().is_relative_to(workspace.dockerfile.parent):
            raise SetupError(
                f"the folder of {workspace.dockerfile} is what the image is built from, and it "
                "holds the case too; give the Dockerfile a folder of its own"
            )
        if workspace.compose or not workspace.dockerfile:
            self._require_engine(case)
        verifiers = {n: self.with_image_digest(case, v) for n, v in workspace.verifiers.items()}
        with during("builds"):
            found = self._images.digest(with_variables(self._lab, workspace))
        return workspace.model_copy(update={"image_digest": found, "verifiers": verifiers})

    def with_image_id(self, workspace: WorkspaceSpec) -> WorkspaceSpec | None:
        """Return the workspace with its image's id as the digest, as release 0.2.0 recorded it.

        Returns None unless the workspace names a ready-made image.
        """
        if not workspace.image or workspace.dockerfile or workspace.compose:
            return None
        return workspace.model_copy(update={"image_digest": self._images.get(workspace).id})

    def is_serial(self, workspace: WorkspaceSpec) -> bool:
        """Return whether two trials of the workspace could not run at the same time."""
        composed = [
            with_variables(self._lab, each) for each in workspace.containers if each.compose
        ]
        return any(
            file and file.has_fixed_addresses for file in map(self._images.compose_file, composed)
        )

    def problem(self, agent: Agent, planned: PlannedCase) -> str | None:
        """Return why an agent cannot run a case in its container, or None if nothing is wrong.

        Each distinct container is started once to test it.
        """
        workspace, checks = planned.task.workspace, planned.checks
        if not workspace.in_container:
            return None
        self._require_engine(planned.case)
        test = partial(check_image, self._lab, self._images, agent, planned.task)
        problem = self._tested(workspace, runtime_name(agent.candidate), test)
        if problem := problem or self._problem_of_verifiers(planned):
            return problem
        image = self._images.get(with_variables(self._lab, workspace))
        whole_system = Path(workspace.workdir or image.workdir) == Path("/")
        if whole_system and any(c.needs_workspace and not c.changes_workspace for c in checks):
            return "the image's workdir is /, where no files are tracked; set `workdir`"
        return None

    def _problem_of_verifiers(self, planned: PlannedCase) -> str | None:
        workspace = planned.task.workspace
        if not (harbor := workspace.harbor):
            return None
        file = self._images.compose_file(with_variables(self._lab, workspace))
        if unknown := harbor.services() - {MAIN, *(file.services if file else ())}:
            hint = "add it to environment/docker-compose.yaml, or correct task.toml"
            return f"{planned.case.id} collects from the unknown service {min(unknown)}; {hint}"
        rewards = {step.name: step.reward for step in harbor.steps}
        for name, verifier in workspace.verifiers.items():
            has_tests = not rewards.get(name, HarborReward.last_of(planned.checks)).tests
            test = partial(check_verifier, self._lab, self._images, verifier, has_tests=has_tests)
            if problem := self._tested(verifier, f"verifier {has_tests}", test):
                return problem
        return None

    def _tested(self, workspace: WorkspaceSpec, use: str, test: Callable[[], None]) -> str | None:
        """Run a container's `test`, and return its `SetupError` as text, or None if it passes.

        The outcome is cached for each container and `use`.
        """
        kind = workspace.model_dump_json(include=_CONTAINER_FIELDS), use
        if kind not in self._problems:
            try:
                with during("builds"):
                    test()
                self._problems[kind] = None
            except SetupError as error:
                self._problems[kind] = str(error)
        return self._problems[kind]

    def _require_engine(self, case: Case) -> None:
        """Refuse the whole run if there is no container engine, so the error is shown once."""
        try:
            _ = self._images.engine
        except SetupError as error:
            raise RefusalError(f"case {case.id} runs in a container, but {error}") from error


def require_variables(cases: Sequence[Case], secrets: Secrets) -> None:
    """Check the `${NAME}` variables that the cases use, and print which ones trials will get.

    Raises `DatasetError` for a variable that is not set or holds a model's key. The user should see
    the list, since someone else may have written the cases.
    """
    available = _RecordingMapping(without_keys(secrets.variables, secrets.all))
    faults = []
    for case in cases:
        for value in _templates(case):
            try:
                fill_variables({"": value}, available)
            except KeyError as error:
                (name,) = error.args
                problem = (
                    "which holds a model's key; give the task a key of its own"
                    if name in secrets.variables
                    else "which is not set; add it to .env, or leave the case out"
                )
                faults.append(case.place.fault(f"{case.id} needs the variable {name}, {problem}"))
    if faults:
        raise DatasetError(faults)
    if available.read:
        warn(f"Trials get these variables of yours: {', '.join(sorted(available.read))}.")


def _templates(case: Case) -> Iterator[str]:
    """Yield each text of the case in which `${NAME}` is filled in."""
    yield from (value for env in case.envs() for value in env.values())
    for server in case.workspace.mcp_servers:
        for header in server.headers.values():
            yield from header_templates(header)


class _RecordingMapping(UserDict[str, str]):
    """A mapping that records which of its keys are read."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> str:
        value = self.data[name]
        self.read.add(name)
        return value
