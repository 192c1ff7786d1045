"""What an agent gets when its workspace is copied from a folder that holds the project."""

from types import SimpleNamespace

import pytest

from dsh_evals.config.exam import open_lab
from dsh_evals.config.project import Project
from dsh_provider import Lab
from dsh_provider.files.fixture import Fixture, WorkspaceFolder
from support import project as support
from support.project import case, contains

PRIVATE = {".env.local", ".git/config", "history/promptfoo.db", "dsh/.credentials.yaml"}
GIVEN = {".env.example", "app/.env.local", "history.txt", "dsh/settings.yaml"}


@pytest.mark.parametrize("folder", [".", "evals"])
def test_private_files_count_in_the_digest_but_are_not_copied(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("DSH_EVALS_CACHE", str(tmp_path / "cache"))
    made = support.Project((cwd := tmp_path / "cwd") / folder)
    made.cases(case("a", contains("a")))
    for path in PRIVATE | GIVEN:
        made.write(path, "x")
    project = Project(made.root, made.root / "datasets")
    variables = {
        "DSH_HOME": str(made.root / "dsh"),
        "PROMPTFOO_CONFIG_DIR": str(made.root / "history"),
    }
    options = SimpleNamespace(
        out=None, resume=None, baseline=None, failed=None, replay=None, run=[]
    )
    secrets = SimpleNamespace(
        variables=variables, environment_for_slots=variables.copy, all=(), given=frozenset()
    )
    lab = open_lab(project, options, secrets)

    for each in (lab, Lab(**lab.arguments())):
        workspace = WorkspaceFolder(tmp_path / "workspace")
        workspace.reset(each.fixture(cwd))
        assert {p for p in PRIVATE | GIVEN if (workspace.root / folder / p).exists()} == GIVEN
        assert each.fixture(cwd).digest == Fixture.load(cwd, project.protected()).digest
