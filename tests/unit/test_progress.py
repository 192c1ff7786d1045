import json
from types import SimpleNamespace

import pytest

from dsh_assertions import ModelError, Rule, Verdict
from dsh_evals.cli import progress
from dsh_evals.config.project import Project
from dsh_evals.grading.trial_evidence import status_so_far
from dsh_evals.store import Manifest, TrialKey, TrialRecord
from dsh_provider import Attempt
from support.project import case, check, contains

TOOLS = check("toolBehavior", required=["bash"])


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "datasets").mkdir()
    written = [
        case("ours", TOOLS),
        case("mixed", TOOLS, contains("x")),
        case("lenient", TOOLS, contains("x"), threshold=0.5),
    ]
    (tmp_path / "datasets/d.yaml").write_text(json.dumps(written))
    return {each.id: each for each in Project(tmp_path, tmp_path / "datasets").cases()}


def rule(passed):
    return Rule(metric="m", passed=passed, reason="")


def attempt(case, tools=True, **more):
    ours = [each for each in case.leaves() if each.is_ours]
    verdicts = [Verdict(rules=[rule(tools if a.type == "toolBehavior" else True)]) for a in ours]
    return Attempt(verdicts=verdicts, **more)


@pytest.mark.parametrize(
    ("name", "facts", "expected"),
    [
        ("ours", {}, ("pass", False)),
        ("ours", {"tools": None}, ("error", False)),
        ("mixed", {}, ("pass", True)),
        ("mixed", {"tools": False}, ("fail", False)),
        ("mixed", {"tools": None}, ("error", True)),
        ("lenient", {"tools": False}, ("pass", True)),
        ("lenient", {"guards": [rule(False)]}, ("fail", False)),
    ],
)
def test_a_status_is_provisional_while_promptfoo_can_change_it(cases, name, facts, expected):
    assert status_so_far(cases[name], attempt(cases[name], **facts)) == expected


@pytest.fixture
def watch(cases, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def watching(total, slots, **manifest):
        schedule = SimpleNamespace(total=total, slots=slots, stopped_because=None)
        shown = progress.Progress(schedule, Manifest(**manifest))

        def finish(ended, name="mixed"):
            clock.now += 60
            key = TrialKey(name, "c", 0)._asdict()
            record = TrialRecord(**key, domain="d", case_fingerprint="", attempt=ended, cost=0.25)
            shown.finished(0, SimpleNamespace(case=SimpleNamespace(case=cases[name])), record)

        return shown, finish

    return watching


def test_each_line_has_the_results_the_cost_and_the_time_left(cases, watch, capsys):
    _, finish = watch(10, 2)
    finish(attempt(cases["mixed"], seconds=2))
    finish(attempt(cases["ours"], False), "ours")
    finish(Attempt(error=ModelError(code="AUTH")))
    passed = "1 passed (1 provisional)"
    assert capsys.readouterr().out.splitlines() == [
        "A provisional status may change, since some assertions run later.",
        f"[1/10] mixed [c]: done in 2.0 s, provisional pass | "
        f"{passed}, 0 failed, 0 errors, cost 0.2500",
        f"[2/10] ours [c]: done in 0.0 s, fail | "
        f"{passed}, 1 failed, 0 errors, cost 0.5000, about 8 min left",
        f"[3/10] mixed [c]: error (AUTH) | "
        f"{passed}, 1 failed, 1 error, cost 0.7500, about 7 min left",
    ]


def test_a_rehearsal_shows_no_results(cases, watch, capsys):
    _, finish = watch(1, 1, rehearsal=True)
    finish(attempt(cases["mixed"], False))
    assert capsys.readouterr().out == "[1/1] mixed [c]: done in 0.0 s\n"


def test_a_thousand_slots_fit_a_screen_and_give_no_early_guess(cases, watch):
    shown, finish = watch(10_000, 1000)
    for slot in range(1000):
        shown.started(slot, TrialKey(f"case\x1b{slot}", "c", 0))
    finish(attempt(cases["mixed"]))
    head, first, *_, last, note = lines = shown.lines()
    assert (len(lines), first, last) == (15, "    case\\x1b1 [c] (60 s)", "    and 987 more")
    assert note.startswith("A provisional status may change")
    assert head.startswith("1 of 10000 trials done")
    assert "left" not in head
