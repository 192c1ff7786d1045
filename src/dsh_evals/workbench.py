"""What every task that runs or grades trials sets up first, and how each of them ends."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dsh_dataset_loader import Case
from dsh_provider import Agent, Lab
from dsh_provider.environment import KEY_VARIABLES, real_keys, without_keys
from dsh_provider.masking import Masker

from .columns import PromptfooOptions
from .errors import Exit
from .findings import Findings
from .flags import Flags
from .grading import Grader
from .judge import Judge
from .project import Project
from .promptfoo.cli import Promptfoo
from .promptfoo.install import ensure_installed
from .reports import write_reports
from .reports.outline import outline
from .reports.terminal import plain_text
from .store import CandidateInfo, RunFolder
from .text import say, short_path, warn


@dataclass(frozen=True)
class Secrets:
    variables: Mapping[str, str]
    of_candidates: frozenset[str]
    all: frozenset[str]

    @classmethod
    def gather(
        cls,
        variables: Mapping[str, str],
        agents: Sequence[Agent] = (),
        judge: Judge | None = None,
        cases: Sequence[Case] = (),
        stored: Sequence[CandidateInfo] = (),
    ) -> "Secrets":
        """`stored` are the candidates of a run that is only being graded."""
        names = [*KEY_VARIABLES, *(name for info in stored for name in info.key_variables)]
        usual = real_keys(variables.get(name, "") for name in names)
        judges = real_keys(
            [variables.get("JUDGE_API_KEY", ""), *(judge.keys(cases) if judge else [])]
        )
        candidates = (usual - judges).union(*(agent.keys for agent in agents))
        return cls(variables, candidates, candidates | judges)

    def grader(
        self, flags: Flags, judge: Judge | None = None, options: PromptfooOptions | None = None
    ) -> Grader:
        """Installs promptfoo if need be, so call it before the first model call."""
        variables = without_keys(self.variables, self.of_candidates, ["CANDIDATE_API_KEY"])
        promptfoo = Promptfoo(ensure_installed(), variables)
        return Grader(
            promptfoo, Masker(self.all), judge, options or PromptfooOptions(), flags.timeline
        )


@contextmanager
def open_lab(project: Project, flags: Flags, secrets: Secrets) -> Iterator[Lab]:
    protected = project.protected(flags.out, flags.resume, flags.baseline, *flags.run)
    shared = {"DSH_EVALS_DATASETS": str(project.datasets)}
    with Lab(secrets.variables, protected=protected, keys=secrets.all, shared=shared) as lab:
        if lab.is_exposed:
            warn(
                f"Warning: {lab.folder.parent} lies in the temporary folder, where one trial can "
                "write into another's workspace; set DSH_EVALS_CACHE to a folder elsewhere."
            )
        yield lab


def conclude(run: RunFolder, findings: Findings) -> Exit:
    try:
        write_reports(run, findings)
        say(f"\nRun: {short_path(run.path)} (results.json, report.html, summary.md, junit.xml)")
    except OSError as error:
        warn(f"The reports could not be written: {error}")
        say(plain_text(outline(findings)))
        return Exit.INCOMPLETE
    say(plain_text(outline(findings)))
    return findings.exit_code
