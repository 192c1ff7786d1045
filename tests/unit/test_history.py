"""Which trials `history` takes as evidence, and what it prints and writes."""

import json
import re
import shutil
from pathlib import Path

import pytest

from dsh_evals.cli.stored import history
from dsh_evals.config.options import Options
from dsh_evals.errors import RefusalError
from dsh_evals.store import AssertionResult, RunFolder
from dsh_evals.store.reviews import LoggedReview
from promises.recorded import RELEASES
from support.nights import Nights


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Nights(tmp_path / "runs")


def written(*runs):
    options = Options(run=list(runs), out="runs/history")
    assert history(options) == 0
    return json.loads((options.out / "history.json").read_bytes())


def test_it_lists_the_runs_in_order_with_the_flaky_broken_and_fixed_cases(nights, capsys):
    for number, letters in enumerate(["PPFP", "PFFP", "FPPP"], 1):
        cases = dict(zip(["breaks", "flickers", "mends", "works"], letters, strict=True))
        about = {"label": f"night-{number}", "commit": f"{number}" * 40, "dirty": number == 3}
        nights.add(cases, model="new" if number == 3 else "old", trial={"cost": 0.5}, **about)
    data = written(*reversed(nights.paths))
    assert (data["broken"], data["flaky"], data["fixed"]) == (["breaks"], ["flickers"], ["mends"])
    assert [(run["label"], run["summary"]["agent"]["passRate"]) for run in data["runs"]] == [
        ("night-1", 0.75),
        ("night-2", 0.5),
        ("night-3", 0.75),
    ]
    assert data["cases"][0]["results"] == ["pass", "pass", "fail"]
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert (
        "3 night-3 2026-03-03 02:00 33333333-dirty 4 agent 3 1 0 75.0% "
        "unknown - 2.0000 0.5 model changed" in lines
    )
    story = "since night-3, when model changed; only 1 trial so far"
    assert f"breaks ✓ ✓ ✕ unconfirmed: maybe broken {story}" in lines
    assert "flickers ✓ ✕ ✓ flaky 1 of 3 trials failed" in lines
    assert any(line.endswith("e2e --repeat 3 --case breaks") for line in lines)
    assert written() == data


def test_repeats_confirm_one_failure_or_show_it_to_be_a_flake(nights):
    nights.add({"breaks": "P", "flickers": "P", "other": "P"})
    nights.add({"breaks": "F", "flickers": "F", "other": "P"})
    assert [t.is_confirmed for t in nights.history().tracks_in("broken")] == [False, False]
    nights.add({"breaks": "FFF", "flickers": "FPF"}, request={"case": ["*s"]})
    assert nights.states() == {"breaks": "broken", "flickers": "flaky", "other": "passing"}
    assert nights.history().tracks[0].is_confirmed
    assert list(map(nights.history().is_comparable, range(3))) == [True, True, False]


def test_errors_missing_trials_and_absent_cases_are_no_evidence(nights, capsys):
    nights.add({"outage": "PP", "absent": "PP", "breaks": "PP", "never": "EE", "last": "FF"})
    nights.add({"outage": "EE", "breaks": "FE", "never": "--", "last": "FF"})
    nights.add({"outage": "P-", "absent": "PE", "breaks": "E-", "never": "E-", "last": "EE"})
    assert nights.states() == {
        "breaks": "broken",
        "last": "failing",
        "absent": "passing",
        "outage": "passing",
        "never": "unknown",
    }
    assert written()["runs"][2]["summary"]["agent"]["notRun"] == 3
    assert "no verdict after 2026-03-02" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("asked", "state"),
    [
        ({}, "removed"),
        *(
            ({name: value}, "broken")
            for name, value in {
                "domain": ["d"],
                "case": ["b"],
                "category": ["c"],
                "shard": (1, 2),
                "sample": 1,
                "failed": "runs/1",
                "datasets": "others",
            }.items()
        ),
    ],
)
def test_a_case_stays_broken_until_a_run_shows_that_it_was_deleted(nights, asked, state):
    before_it = nights.add({"b": "P"})
    nights.add({"a": "P", "b": "P"})
    nights.add({"a": "F", "b": "P"})
    nights.add({"b": "P"}, of=[before_it])
    nights.add({"b": "P"}, request=asked)
    assert nights.states() == {"a": state, "b": "passing"}


def test_a_rewritten_case_is_neither_broken_nor_fixed_by_the_agent(nights):
    names = ["harder", "easier", "same", "later", "undone"]
    nights.add(dict(zip(names, "PFPFP", strict=True)))
    nights.add(dict(zip(names, "FPPPF", strict=True)), versions={n: f"{n}2" for n in names})
    nights.add(dict(zip(names, "FPPFP", strict=True)), versions={n: f"{n}2" for n in names[:4]})
    expected = ["changed", "changed", "passing", "broken", "passing"]
    assert nights.states() == dict(zip(names, expected, strict=True))


@pytest.mark.parametrize(
    ("role", "sign"),
    [
        (
            "judge",
            {"assertions": [AssertionResult(name="llm-rubric", passed=1, score=1, reason="")]},
        ),
        ("simulator", {"user_seconds": 0.1}),
    ],
)
def test_another_judge_or_user_changes_only_the_cases_that_have_one(nights, role, sign):
    for model, letter in (("one", "P"), ("two", "F")):
        nights.add({"with": letter}, trial=sign, request={"case": ["with"]}, **{role: model})
        nights.add({"without": letter}, request={"case": ["without"]}, **{role: model})
    assert nights.states() == {"with": "changed", "without": "broken"}


def test_a_regrade_a_merge_and_a_copy_count_no_trial_twice(nights):
    first = nights.add({"a": "P", "b": "P"})
    shards = [nights.add({c: "F"}, request={"shard": (n, 2)}) for n, c in enumerate("ab", 1)]
    merged = nights.add({"a": "F", "b": "F"}, of=shards)
    shutil.copytree(merged, nights.folder / "copy")
    # Today's regrade of the first night is not one more night.
    nights.add({"a": "P", "b": "E"}, of=[first])
    found = nights.history()
    assert [(t.state, t.passed, t.failed) for t in found.tracks] == [("broken", 1, 1)] * 2
    assert found.sources == [[], [], [], [1, 2], [1, 2], [0]]


def test_a_regrade_replaces_the_verdict_that_it_corrects(nights):
    cases = ["same", "rewritten", "harder"]
    old = nights.add(dict.fromkeys(cases, "P"))
    last = nights.add({"same": "F", "rewritten": "F", "harder": "P"})
    versions = {"rewritten": "r2", "harder": "h2"}
    nights.add({"same": "P", "rewritten": "P", "harder": "F"}, of=[last], versions=versions)
    assert nights.states() == {"same": "passing", "rewritten": "changed", "harder": "changed"}
    # With both nights graded by today's rules, they compare again.
    nights.add(dict.fromkeys(cases, "P"), of=[old], versions=versions)
    assert nights.states()["harder"] == "broken"


def test_candidates_are_followed_apart_and_a_case_is_in_one_list(nights):
    for low, high in ("PF", "PF", "PF"):
        nights.add({"differs": {"low": low, "high": high}})
    for low, high in ("PP", "FP", "PF"):
        nights.add({"both": {"low": low, "high": high}}, request={"case": ["both"]})
    data = written()
    assert (data["broken"], data["flaky"], data["fixed"]) == (["both"], [], [])
    assert [c["state"] for c in data["cases"]] == ["broken", "flaky", "failing", "passing"]


def test_runs_that_each_name_their_one_candidate_anew_are_one_series(nights):
    nights.add({"a": {"v1": "P"}})
    nights.add({"a": {"v2": "F"}})
    assert written()["broken"] == ["a"]
    nights.add({"a": {"v1": "P"}})
    assert written()["broken"] == written()["flaky"] == []


def test_rehearsals_are_shown_if_named_and_like_imports_are_no_evidence(nights):
    nights.add({"a": "P"})
    nights.add({"a": "F"}, rehearsal=True)
    nights.add({"a": "F", "session": "P"}, request={"task": "import"})
    for data, runs in ((written(), 2), (written(*nights.paths), 3), (written(nights.paths[1]), 1)):
        assert (len(data["runs"]), data["broken"]) == (runs, [])
    assert nights.states() == {"a": "passing"}


def _rewrite(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda run: (run / "results.json").unlink(), "ended before its grades"),
        (lambda run: (run / "results.json").write_text('{"formatV'), "results.json is damaged"),
        (lambda run: (run / "run.json").write_text("[]"), "run.json is damaged"),
        (lambda run: (run / "run.json").rename(run / "trials/x"), "has no run.json"),
        (lambda run: _rewrite(run / "run.json", formatVersion=2), "the newer format 2"),
        (lambda run: _rewrite(run / "results.json", formatVersion=3), "the newer format 3"),
        (lambda run: _rewrite(run / "run.json", suiteFingerprint="new"), "ended before its grades"),
    ],
)
def test_a_damaged_or_unfinished_run_is_named_and_the_rest_is_shown(nights, capsys, damage, words):
    paths = [nights.add({"a": letter}) for letter in "PFP"]
    (paths[2] / "trials").mkdir()
    damage(paths[2])
    data = written()
    assert (len(data["runs"]), data["broken"]) == (2, ["a"])
    (left_out,) = data["leftOut"]
    assert paths[2].name in left_out["reason"]
    assert words in left_out["reason"]
    assert left_out["reason"] in capsys.readouterr().err


def test_runs_are_found_at_any_depth_and_once(nights):
    run = nights.add({"a": "P"})
    (nights.folder / "2026").mkdir()
    run = run.rename(nights.folder / "2026/march")
    (nights.folder / "latest").symlink_to(run)
    (nights.folder / "loop").symlink_to(nights.folder)
    assert [run["path"] for run in written()["runs"]] == ["runs/2026/march"]


def test_what_holds_no_run_or_takes_no_file_is_refused(nights, tmp_path):
    with pytest.raises(RefusalError, match="no graded run of an agent in runs"):
        written()
    run = nights.add({"a": "P"})
    with pytest.raises(RefusalError, match="runs/typo is not a folder"):
        written(run, "runs/typo")
    with pytest.raises(RefusalError, match="name another folder with --out"):
        history(Options(out=run / "run.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_it_reads_the_runs_of_a_release_without_their_traces(nights, release):
    shutil.copytree(release / "runs", nights.folder, ignore=shutil.ignore_patterns("trials"))
    data = written()
    assert (len(data["runs"]), data["leftOut"]) == (3, [])
    for run in data["runs"]:
        stored = json.loads((nights.folder.parent / run["path"] / "results.json").read_bytes())
        for label, summary in stored["summary"].items():
            for name in ("passed", "failed", "errors", "passRate", "cost"):
                assert run["summary"][label][name] == summary[name]
    states = {case["caseId"]: case["state"] for case in data["cases"]}
    assert (states["edits"], states["rude"], states["refused"]) == ("passing", "failing", "unknown")


def test_tokens_and_cost_per_trial_do_not_move_with_the_cases_of_a_run(nights, capsys):
    nights.add({"old": "P"}, tokens={"old": 50})
    nights.add({"old": "P", "a": "P"}, tokens={"old": 100, "a": 100})
    nights.add({"a": "P", "dear": "P"}, tokens={"a": 100, "dear": 900})
    nights.add({"a": "P", "dear": "P"}, tokens={"a": 100})
    nights.add({"a": "F", "dear": "P"}, tokens={"a": 120, "dear": 1080})
    nights.add({"a": "P", "dear": "E"}, tokens={"a": 120}, request={"case": ["*"]})
    scores = [run["summary"]["agent"] for run in written(nights.folder)["runs"]]
    assert [score["tokens"] for score in scores] == [50, 200, 1000, None, 1200, 120]
    for measure, unit in (("tokens", 1), ("cost", 1e-6)):
        means = [mean and mean * unit for mean in (250, 500, 500, None, 600, 600)]
        assert [score["perTrial"][measure] for score in scores] == pytest.approx(means)
    assert "at least 100 - at least 0.0001 -" in " ".join(capsys.readouterr().out.split())
    page = (nights.folder / "history" / "history.html").read_text()
    assert page.count("agent: 600</title>") == page.count("agent: 0.0006</title>") == 2


def test_a_replayed_trial_counts_again_only_if_its_status_changed(nights, capsys):
    night = nights.add({"fails": "F", "breaks": "P"})
    for now in "PPF":
        night = nights.add({"fails": "F", "breaks": now}, replay=night)
    cases = {case["caseId"]: case for case in written(nights.folder)["cases"]}
    assert (cases["fails"]["passed"], cases["fails"]["failed"]) == (0, 1)
    breaks = cases["breaks"]
    assert (breaks["state"], breaks["since"], breaks["passed"]) == ("broken", 4, 1)
    assert "2 trials replayed to the end" in capsys.readouterr().out


def test_the_confirming_run_goes_into_the_folder_that_history_reads(nights):
    nights.add({"breaks": "P", "mends": "F"})
    nights.add({"breaks": "F", "mends": "P"})

    def places():
        commands = written(nights.folder)["confirmCommands"]
        return [Path(command.split(" --out ")[1]).resolve() for command in commands]

    first, second = places()
    assert first != second
    assert first.parent == second.parent == nights.folder
    first.mkdir()
    assert first not in places()


def test_a_coin_toss_is_unconfirmed_until_the_printed_command_has_run(nights, capsys):
    for coin, mended in zip("PFFFFP", "FFFPPP", strict=True):
        nights.add({"coin": coin, "mended": mended})
    data = written()
    assert [(c["caseId"], c["confirmed"]) for c in data["cases"]] == [
        ("mended", True),
        ("coin", False),
    ]
    assert data["unconfirmed"] == ["coin"]
    (command,) = data["confirmCommands"]
    assert command.endswith(" e2e --repeat 3 --case coin")
    printed = capsys.readouterr().out
    for line in ("Fixed (1): mended\n", "Unconfirmed: maybe fixed (1): coin\n", command):
        assert line in printed
    nights.add({"coin": "PPP"}, request={"case": ["coin"]})
    assert written()["unconfirmed"] == []


def with_settings(run, **settings):
    manifest = json.loads((run / "run.json").read_bytes())
    manifest["candidates"][0]["settings"] |= settings
    manifest["candidates"][0]["fingerprint"] += json.dumps(settings)
    (run / "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("hosts", "named"),
    [
        ("a:1 a:2", []),
        ("a:1 a:2 a:3", []),
        ("a b c d e", []),
        ("a:1 a:2 b:3", ["baseUrl"]),
        ("a:1 a:1 a:2", ["baseUrl"]),
        ("a b", ["baseUrl"]),
    ],
)
def test_an_address_that_differs_in_every_run_is_not_named_as_a_cause(nights, capsys, hosts, named):
    *earlier, last = hosts.split()
    for host, letter in [*((host, "P") for host in earlier), (last, "F")]:
        with_settings(nights.add({"a": letter}), baseUrl=f"http://{host}/v1")
    assert written()["cases"][0]["changes"] == named
    assert ("baseUrl changed" in capsys.readouterr().out) == bool(named)


def test_a_new_port_hides_neither_a_real_change_nor_its_undoing(nights):
    for port, (model, letter) in enumerate(zip("aba", "PFP", strict=True)):
        with_settings(nights.add({"a": letter}, model=model), baseUrl=f"http://127.0.0.1:{port}")
    (case,) = written()["cases"]
    assert (case["state"], case["changes"]) == ("fixed", ["model"])


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ([None] * 3, "2026-03-03"),
        (["v1", "v2", "v3"], "v3"),
        (["nightly"] * 3, "nightly of 2026-03-03"),
    ],
)
def test_a_run_keeps_its_name_when_older_runs_are_dropped(nights, capsys, labels, name):
    for label, letter in zip(labels, "PPF", strict=True):
        nights.add({"a": letter}, label=label)
    for kept in (nights.paths, nights.paths[1:]):
        assert written(*kept)["cases"][0]["sinceRun"] == name
        assert f"since {name};" in capsys.readouterr().out


def test_the_chart_joins_only_runs_that_share_a_case(nights, capsys):
    for cases in ("ab", "xy", "bc", "z"):
        nights.add(dict.fromkeys(cases, "P"))
    written()
    page = (nights.folder / "history" / "history.html").read_text()
    ((start, end),) = re.findall(r'class="curve" x1="([\d.]+)%" \S+ x2="([\d.]+)%"', page)
    assert (int(float(start) // 25), int(float(end) // 25)) == (0, 2)
    assert capsys.readouterr().out.count("no case in common with earlier runs") == 2


def review(run, status):
    folder = RunFolder.open(run)
    (trace_id,) = folder.grades()
    folder.reviews.add([LoggedReview(trace_id=trace_id, trial="a", status=status, why="So.")])


def test_the_latest_review_counts_in_every_run_that_holds_its_trial(nights, capsys):
    nights.add({"a": "P"})
    night = nights.add({"a": "F"})
    regraded = nights.add({"a": "F"}, of=[night])
    review(night, "pass")
    (case,) = written()["cases"]
    assert (case["state"], case["results"][1], case["reviewedIn"]) == ("passing", "pass", [2])
    assert "✓*" in capsys.readouterr().out
    review(regraded, None)
    assert nights.states() == {"a": "broken"}


def test_a_replay_has_not_broken_a_case_by_lacking_the_review_of_its_recording(nights):
    night = nights.add({"a": "F"})
    review(night, "pass")
    nights.add({"a": "F"}, replay=night)
    assert nights.states() == {"a": "passing"}
