"""`nox` runs what `.ci/run` runs. `nox --list` shows the longer sessions, which are opt-in."""

import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True

PROJECT = nox.project.load_toml("pyproject.toml")
PYTHONS = nox.project.python_versions(PROJECT)
# Each package's folder, with those of the siblings it needs.
PACKAGES = {
    "assertions": ["packages/assertions"],
    "dataset-loader": ["packages/dataset-loader"],
    "dsh-provider": ["packages/dsh-provider", "packages/assertions"],
}
EVERYTHING = [".", *(folders[0] for folders in PACKAGES.values())]
HARBOR = "harbor==0.26.0"
PROMPTFOO_INSTALL = "dsh_evals.grading.promptfoo.install"


def install(session: nox.Session, group: str, *requirements: str) -> None:
    """Our packages go in by path and not editable, so that tests see what a user would."""
    tools = nox.project.dependency_groups(PROJECT, group)
    ours = [f"./{name}" if Path(name).is_dir() else name for name in requirements]
    # The tests start the program often, and Python may be told not to cache what it compiles.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-sources", "--constraints", "constraints.txt", *ours, *tools)


def run_tests_in_parallel(session: nox.Session, *arguments: str) -> None:
    install(session, "integration", *EVERYTHING)
    # One more than there are cores, since some tests wait for a time limit.
    workers = min((os.cpu_count() or 1) + 1, 4)
    # By file, since the tests of one file share a run, and in the order that conftest.py gives.
    by_file = ["--dist=loadfile", "--no-loadscope-reorder"]
    session.run("pytest", "-q", f"--numprocesses={workers}", *by_file, *arguments)


@nox.session(tags=["smoke"], allow_parallel=True)
def lint(session: nox.Session) -> None:
    """ruff on all code, and the arrows between the packages."""
    install(session, "lint", *EVERYTHING)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")


@nox.session(tags=["smoke"], allow_parallel=True)
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "types", *EVERYTHING, "nox")
    session.run("mypy")


@nox.session(tags=["smoke"], allow_parallel=True)
@nox.parametrize("package", [nox.param(name, id=name) for name in PACKAGES])
def package(session: nox.Session, package: str) -> None:
    """One package's tests, with only that package installed."""
    install(session, "test", *PACKAGES[package])
    examples = ["examples/pytest"] if package == "assertions" else []
    session.run("pytest", "-q", f"packages/{package}", *examples, *session.posargs)


@nox.session(tags=["smoke"], allow_parallel=True)
def unit(session: nox.Session) -> None:
    """The wiring's tests that start no DSH."""
    install(session, "integration", *EVERYTHING)
    session.run("pytest", "-q", "tests/unit", *session.posargs)


@nox.session(tags=["smoke"], venv_backend="none", default=False)
def build(session: nox.Session) -> None:
    """Every package's wheel and source archive, into dist/."""
    session.run("uv", "build", "--quiet", "--all-packages", "--clear")


@nox.session(allow_parallel=True)
def integration(session: nox.Session) -> None:
    """Real DSH and real promptfoo, against scripted models on loopback."""
    run_tests_in_parallel(session, *(session.posargs or ["-m", "not slow", "tests/integration"]))


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """The integration tests that take long for the one case they cover."""
    run_tests_in_parallel(session, "-m", "slow", "tests/integration", *session.posargs)


@nox.session(name="install", default=False)
def installed(session: nox.Session) -> None:
    """Each wheel alone, the whole from git, and the README's commands, outside the checkout."""
    install(session, "test", *EVERYTHING)
    session.run("pytest", "-q", "tests/install", *session.posargs)


@nox.session(default=False)
def fresh_machine(session: nox.Session) -> None:
    """The README's first command and its test command in a bare Debian, as root."""
    install(session, "test", *EVERYTHING)
    session.run("pytest", "-q", "-s", "tests/fresh_machine", *session.posargs)


@nox.session(python=[PYTHONS[0], PYTHONS[-1]], default=False)
def pythons(session: nox.Session) -> None:
    """All tests on the oldest and the newest Python."""
    run_tests_in_parallel(session, *session.posargs)


@nox.session(default=False)
def faults(session: nox.Session) -> None:
    """The long form of the seeded fault test."""
    install(session, "integration", *EVERYTHING)
    test = "tests/integration/test_faults.py"
    session.run("pytest", "-q", "-s", test, *session.posargs, env={"FAULT_TRIALS": "240"})


@nox.session(default=False)
def cluster(session: nox.Session) -> None:
    """The long tests on a Ray cluster in network namespaces."""
    install(session, "integration", *EVERYTHING, "--compile-bytecode")
    session.run("python", "-c", "import ray")  # Without it, every test would be skipped.
    session.run("pytest", "-q", "-s", "tests/cluster", *session.posargs)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """The figures of docs/reference/performance.md. Name some after `--` to run only those."""
    install(session, "integration", *EVERYTHING, "--compile-bytecode")
    session.run("python", "-m", "benchmarks", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def replay_benchmark(session: nox.Session) -> None:
    """The figures of docs/reference/replay.md. Name kinds of change after `--` to select them."""
    install(session, "integration", *EVERYTHING, "--compile-bytecode")
    session.run("python", "-m", "benchmarks.replay", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def simulation(session: nox.Session) -> None:
    """The figures of docs/reference/statistics.md."""
    install(session, "test", *EVERYTHING)
    session.run("python", "benchmarks/simulation.py", *session.posargs)


@nox.session(default=False)
def public_data(session: nox.Session) -> None:
    """The manual's figures on HumanEval, GSM8K and tau-bench. Name their folder after `--`."""
    install(session, "integration", *EVERYTHING, "--compile-bytecode")
    measure = ["python", "-m", "benchmarks.public_data", *session.posargs]
    session.run(*measure, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def real_model(session: nox.Session) -> None:
    """`e2e` and `e2e:compare` on granite-4.0-350m, into runs/. Downloads it and llama.cpp."""
    install(session, "real-model", *EVERYTHING)
    session.run("pytest", "-q", "-s", "tests/real_model", *session.posargs)


@nox.session(default=False)
def serve_model(session: nox.Session) -> None:
    """Serve the model of `real_model` until Ctrl-C, on port 8350 or the one named after `--`."""
    install(session, "real-model", *EVERYTHING)
    session.run("python", "-m", "real_model.server", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(python="3.12", default=False)
def harbor(session: nox.Session) -> None:
    """The ATIF export and the reading of tasks, against the models of the harbor package."""
    session.install("--no-sources", *(f"./{f}" for f in EVERYTHING), HARBOR, "pytest")
    session.run("pytest", "-q", "tests/harbor", *session.posargs)


@nox.session(python="3.12", default=False)
def against_harbor(session: nox.Session) -> None:
    """The figures of docs/reference/harbor.md, as root. Name a number of rounds after `--`."""
    ours = [f"./{folder}" for folder in EVERYTHING]
    session.install("--no-sources", *ours, HARBOR)
    session.run("python", "-c", f"import {PROMPTFOO_INSTALL} as it; it.ensure_installed()")
    variables = {"PYTHONPATH": "tests", "PYTHONDONTWRITEBYTECODE": None}
    session.run("python", "-c", "import support.dockerd as it; it.compose_program()", env=variables)
    benchmark = ["python", "-m", "benchmarks.against_harbor", *session.posargs]
    session.run("unshare", "--net", *benchmark, env=variables, external=True)


@nox.session(default=False)
def record(session: nox.Session) -> None:
    """Record the provider's test events anew, or take a real model's from a run after `--`."""
    install(session, "integration", *EVERYTHING)
    session.run("python", "tests/record_events.py", *session.posargs)


@nox.session(default=False)
def record_release(session: nox.Session) -> None:
    """Record this version's runs and what its docs show. Name a folder to work in after `--`."""
    install(session, "integration", *EVERYTHING)
    session.run("python", "-m", "promises.record", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(venv_backend="none", default=False)
def schemas(session: nox.Session) -> None:
    """Write schemas/ and the generated pages of docs/reference/ anew from the code."""
    session.run(sys.executable, "-m", "dsh_evals.config.schemas")
    session.run(sys.executable, "docs/generator/pages.py")


@nox.session(venv_backend="none", default=False)
def constraints(session: nox.Session) -> None:
    """Pin the newest versions that resolve, in constraints.txt."""
    bare = ["--no-hashes", "--no-annotate", "--no-header", "--no-emit-workspace"]
    session.run(
        "uv",
        "export",
        "--quiet",
        "--upgrade",
        "--all-groups",
        *bare,
        "--output-file=constraints.txt",
    )
