from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_assertions import Usage
from dsh_evals.analysis.comparison import sides
from dsh_evals.analysis.findings import Findings
from dsh_evals.analysis.gates import Baseline
from dsh_evals.config.options import Options
from dsh_evals.errors import Exit, RefusalError
from dsh_evals.reports.junit import junit_xml
from dsh_evals.reports.outline import outline
from dsh_evals.reports.terminal import plain_text
from dsh_evals.store import CandidateInfo, CaseInfo, Manifest, Request, TrialResult

STATUSES = {"P": "pass", "F": "fail", "E": "error"}


def run(name, cases, model="m", edited=()):
    """Each case is a letter for each repeat: Pass, Fail, Error, or - for never ran."""
    manifest = Manifest(
        request=Request(repeat=len(next(iter(cases.values())))),
        candidates=[CandidateInfo(label="agent", fingerprint=model, settings={"model": model})],
        cases=[
            CaseInfo(id=case, domain="d", task_fingerprint="", fingerprint=str(case in edited))
            for case in cases
        ],
    )
    results = [
        TrialResult(
            case_id=case,
            domain="d",
            candidate="agent",
            repeat=repeat,
            status=STATUSES[letter],
            trace_id=f"{name} {case} {repeat}",
        )
        for case, letters in cases.items()
        for repeat, letter in enumerate(letters)
        if letter != "-"
    ]
    return manifest, results


def judge(after, before=None, **flags):
    baseline = before and Baseline(None, sides(*before, " (baseline)"))
    return Findings.of(*after, Options(**flags), baseline)


def suite(*letters):
    return {f"c{number}": each for number, each in enumerate(letters)}


@pytest.mark.parametrize(
    ("trials", "flags", "code"),
    [
        ("PPP", {}, Exit.PASSED),
        ("PPF", {}, Exit.FAILED),
        ("PFE", {}, Exit.INCOMPLETE),
        ("PPE", {"max_errors": 1}, Exit.PASSED),
        ("EEE", {"max_errors": 9}, Exit.INCOMPLETE),
        ("PP-", {"max_errors": 9}, Exit.INCOMPLETE),
        ("PPPPPPPFFF", {"min_pass_rate": 0.7}, Exit.PASSED),
        ("PPPPPPPFFF", {"min_pass_rate": 0.71}, Exit.FAILED),
        ("PE", {"min_pass_rate": 0.9, "max_errors": 1}, Exit.FAILED),
        ("PE", {"min_pass_rate": 0.5, "max_errors": 1}, Exit.PASSED),
    ],
)
def test_exit_codes(trials, flags, code):
    assert judge(run("new", suite(*trials)), **flags).exit_code == code


@pytest.mark.parametrize(
    ("before", "after", "holds"),
    [
        (suite(*"PPFF"), suite(*"PPFF"), True),
        (suite(*"PPPP"), suite(*"PPPF"), True),
        (suite(*"PPPPPP"), suite(*"FFFFFF"), False),
        (suite("PPPPP", "PPPPP"), suite("PPPPP", "FFFFF"), False),
        (suite("PPPPP", "FFFFF"), suite("PPPPP", "FFFFF"), True),
        (suite(*"PPPPPPP"), suite(*"PEEEEEE"), False),
        (suite("PPPPP", "PPPPP"), suite("PPPPP", "FFEEE"), False),
        (suite(*"PPPP"), suite(*"PPPE"), True),
        (suite(*"EE"), suite(*"PP"), False),
    ],
)
def test_the_baseline_gate(before, after, holds):
    findings = judge(run("new", after), run("old", before), max_errors=99)
    assert (findings.exit_code == Exit.PASSED) is holds


def test_one_flip_is_a_suspect_unless_the_traces_are_the_same():
    before, after = suite(*"PPPP"), suite(*"PPPF")
    (gate,) = judge(run("new", after), run("old", before)).gates
    assert (gate.holds, gate.suspects) == (True, ["c3"])
    assert gate.repeat_command.endswith("e2e --repeat 5 --case c3")
    (gate,) = judge(run("old", after), run("old", before)).gates
    assert (gate.holds, gate.broken) == (False, ["c3"])


def test_the_summary_lists_what_differs():
    before = run("old", {"kept": "P", "edited": "P", "gone": "P"})
    after = run("new", {"kept": "P", "edited": "P", "fresh": "F"}, model="m2", edited=["edited"])
    said = plain_text(outline(judge(after, before)))
    for line in ["Cases added (1): fresh", "Cases removed (1): gone", "Cases changed (1): edited"]:
        assert line in said
    assert ["model", "m", "m2"] in [line.split() for line in said.splitlines()]


def test_a_rehearsal_is_no_baseline_for_a_real_run(tmp_path):
    manifest, results = run("old", suite("P"))
    rehearsal = manifest.model_copy(update={"rehearsal": True})
    with pytest.raises(RefusalError, match="only one of the runs is a rehearsal"):
        Baseline(tmp_path, sides(rehearsal, results)).require_comparable(manifest)


@pytest.mark.parametrize(
    ("asked", "removed"),
    [({}, ["b", "c"]), ({"case": ["a", "b"]}, ["b"]), ({"shard": (2, 2)}, ["b"])],
)
def test_a_case_that_was_not_selected_is_not_called_removed(asked, removed):
    manifest, results = run("new", {"a": "P"})
    manifest.request = Request(**asked)
    findings = judge((manifest, results), run("old", dict.fromkeys("abc", "P")))
    assert findings.comparisons[0].removed == removed


def said(findings):
    return plain_text(outline(findings))


def gate_of(before, after):
    (gate,) = judge(run("new", after), run("old", before)).gates
    return gate


def rivals(*columns):
    """One run, with a candidate a, b, c and so on for each suite."""
    manifest, results = run("", columns[0])[0], []
    manifest.candidates = []
    for label, cases in zip("abcdef", columns, strict=False):
        manifest.candidates.append(CandidateInfo(label=label, fingerprint=label))
        results += [r.model_copy(update={"candidate": label}) for r in run(label, cases)[1]]
    return manifest, results


@pytest.mark.parametrize("gap", "E-")
@pytest.mark.parametrize(("order", "way"), [(1, "higher"), (-1, "lower")])
def test_no_verdict_that_errors_or_missing_trials_could_overturn(gap, order, way):
    columns = [suite(*"P" * 20, *"F" * 7), suite(*gap * 20, *"P" * 7)][::order]
    (found,) = judge(rivals(*columns)).comparisons
    assert (found.verdict, found.no_verdict) == ("undecided", 20)
    assert f"b scored {way} than a, but 20 trials with no verdict" in found.sentence


@pytest.mark.parametrize(("errors", "verdict"), [(1, "better"), (8, "undecided")])
def test_cases_in_error_on_both_sides_count_against_a_verdict(errors, verdict):
    columns = (suite(*letter * 12, *"E" * errors) for letter in "FP")
    assert judge(rivals(*columns)).comparisons[0].verdict == verdict


@settings(max_examples=25)
@given(st.lists(st.text("PFE", min_size=4, max_size=4), min_size=1, max_size=2), st.integers(5, 9))
def test_a_verdict_or_a_gate_that_holds_survives_every_outcome_of_the_errors(cases, won):
    def findings(letters):
        pairs = [letters[i : i + 4] for i in range(0, len(letters), 4)] + ["FFPP"] * won
        old, new = suite(*(p[:2] for p in pairs)), suite(*(p[2:] for p in pairs))
        return judge(run("new", new), run("old", old))

    letters = "".join(cases)
    found = findings(letters)
    for filled in product(*("PF" if letter == "E" else letter for letter in letters)):
        whole = findings("".join(filled))
        assert found.comparisons[0].verdict in ("undecided", whole.comparisons[0].verdict)
        assert whole.gates[0].holds or not found.gates[0].holds


@pytest.mark.parametrize(
    ("others", "won", "verdict"), [(0, 6, "better"), (3, 6, "undecided"), (3, 9, "better")]
)
def test_each_further_candidate_raises_the_bar_for_a_verdict(others, won, verdict):
    first = suite(*"F" * won)
    found = judge(rivals(first, suite(*"P" * won), *[first] * others)).comparisons[0]
    assert found.verdict == verdict
    assert ("with 4 candidates against the first" in found.sentence) is (verdict == "undecided")


@pytest.mark.parametrize(("edited", "verdict"), [(2, "better"), (3, "undecided")])
def test_a_verdict_must_stand_without_the_cases_that_changed(edited, verdict):
    after = run("new", suite(*"P" * 8), edited=[f"c{n}" for n in range(edited)])
    findings = judge(after, run("old", suite(*"F" * 8)))
    assert (findings.comparisons[0].verdict, findings.comparisons[0].cases) == (verdict, 8)
    assert ("rests on 3 cases changed" in said(findings)) is (verdict == "undecided")
    assert f"{edited} cases changed between the runs" in findings.gates[0].reason


def test_a_regrade_can_fail_the_gate_but_says_nothing_of_the_agent():
    findings = judge(run("same", suite(*["PF"] * 8)), run("same", suite(*["PP"] * 8)))
    assert (findings.gates[0].holds, findings.comparisons[0].verdict) == (False, "undecided")
    assert "rests on 8 cases changed or regraded" in said(findings)


def test_a_loss_on_the_same_traces_is_not_put_down_to_chance():
    findings = judge(run("same", suite("PF", "PP")), run("same", suite("PP", "PP")))
    assert "Did worse (1): c0" in said(findings)
    assert findings.gates[0].repeat_command is None


@pytest.mark.parametrize(("old_judge", "verdict"), [("strict", "undecided"), (None, "better")])
def test_a_verdict_needs_one_judge(old_judge, verdict):
    before, after = run("old", suite(*"F" * 8)), run("new", suite(*"P" * 8))
    before[0].judge, after[0].judge = old_judge, "lenient"
    findings = judge(after, before)
    assert findings.comparisons[0].verdict == verdict
    for text in (findings.comparisons[0].sentence, findings.gates[0].reason):
        assert ("the judge changed" in text) is (verdict == "undecided")


@pytest.mark.parametrize(
    ("equal", "errors", "sentence"),
    [
        (5000, 0, "b and a show no difference, within -0.04 to +0.04 points."),
        (5000, 50, "b and a show no difference, within -1.3 to +0.04 points."),
        (500, 500, "Too many errors or missing trials to tell b from a."),
        (16, 0, "Too few cases to tell b from a."),
    ],
)
def test_equal_results_show_no_difference_only_where_the_cases_are_enough(equal, errors, sentence):
    columns = (suite(*"P" * equal, *letter * errors) for letter in "PE")
    assert judge(rivals(*columns)).comparisons[0].sentence == sentence


def test_a_failed_gate_gives_one_account_and_names_its_test():
    findings = judge(run("new", suite(*["FFF"] * 5)), run("old", suite(*["PPP"] * 5)))
    text = said(findings)
    assert findings.exit_code == Exit.FAILED
    assert "FAILS for agent: these cases pass less often than chance can explain" in text
    assert "Did worse (5): c0" in text
    assert "Too few cases" not in text
    assert not any(part in text + junit_xml(findings) for part in ("uspects", "To settle"))


def test_the_paired_test_is_named_first_where_it_says_worse():
    gate = gate_of(suite(*"P" * 8), suite(*"PFFFFFFF"))
    assert gate.reason == "more cases got worse than chance can explain (paired test)"


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        (1, 30, False),
        (5, 11, False),
        (5, 10, True),
        (6, 30, True),
        (30, 14, False),
        (30, 15, True),
    ],
)
def test_the_gate_needs_half_the_cases_paired_or_a_whole_baseline_of_six(old, new, holds):
    gate = gate_of(suite(*"P" * old), suite(*"P" * new))
    assert (gate.holds, "under half" in gate.reason) == (holds, not holds)


@pytest.mark.parametrize("gap", "E-")
def test_an_interrupted_baseline_is_no_whole_baseline(gap):
    gate = gate_of(suite(*"P" * 10, *gap * 20), suite(*"P" * 30))
    assert not gate.holds
    assert "only 10 of 30 cases" in gate.reason


def test_a_run_may_select_a_few_cases_of_its_baseline():
    manifest, results = run("new", suite("P"))
    manifest.request = Request(case=["c0"])
    assert judge((manifest, results), run("old", suite(*"P" * 30))).gates[0].holds


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("P" * 9 + "-" * 7, "P" * 9 + "F" * 7, "could hide a regression; resume the baseline"),
        ("P" * 9 + "E" * 7, "P" * 9 + "E" * 7, "resume the baseline and the run"),
        ("P" * 7 + "F" * 9, "F" * 7 + "E" * 9, "could overturn that; resume the run"),
    ],
)
def test_a_gate_that_fails_for_want_of_verdicts_says_which_run_lacks_them(before, after, reason):
    gate = gate_of(suite(*before), suite(*after))
    assert not gate.holds
    assert gate.reason.endswith(reason)


@pytest.mark.parametrize(("letters", "blind"), [("P", True), ("PPP", False), ("F", True)])
def test_a_gate_that_could_not_have_failed_says_so(letters, blind):
    gate = gate_of(suite(*[letters] * 4), suite(*[letters] * 4))
    assert (gate.holds, "would hold if every trial failed" in gate.reason) == (True, blind)


@pytest.mark.parametrize(
    ("before", "after", "advice"),
    [
        ("P", "P", "make the baseline and this run again with --repeat 5"),
        ("P", "FFFFF", "make the baseline again with --repeat 5"),
        ("PFFFF", "FFFFF", "add cases, or raise --repeat in both runs"),
    ],
)
def test_a_gate_that_could_not_have_failed_says_which_run_needs_repeats(before, after, advice):
    assert gate_of(suite(before, before), suite(after, after)).reason.endswith(advice)


@pytest.mark.parametrize(
    ("trials", "least", "holds", "reason"),
    [
        ("PPF", 0.667, False, "66.67% is below 66.70%"),
        ("P" * 2999 + "F", 1, False, "99.97% is below 100.00%"),
        ("PFEE", 0.7, False, "but 75.0% if the trials with no verdict pass"),
        ("PP--", 0.7, False, "but 50.0% if the trials with no verdict fail"),
        ("EE", 0, False, "no trial has a verdict"),
        ("FF", 0, True, "a minimum of 0 allows every failure"),
    ],
    ids=lambda value: str(value)[:8],
)
def test_the_pass_rate_gate_at_its_edges(trials, least, holds, reason):
    (gate,) = judge(run("new", suite(*trials)), min_pass_rate=least).gates
    assert gate.holds is holds
    assert reason in gate.reason


def spending(manifest_and_results, *tokens):
    for result, count in zip(manifest_and_results[1], tokens, strict=True):
        result.usage, result.cost = count and Usage(input=count), count and count * 691e-9
    return manifest_and_results


@pytest.mark.parametrize(
    ("trials", "whole", "shown"),
    [("PE", True, "100 0.0000691"), ("PF", False, "at least 100 at least 0.0000691")],
)
def test_a_sum_of_some_trials_is_not_given_as_the_whole(trials, whole, shown):
    findings = judge(spending(run("new", suite(*trials)), 100, None))
    tally = findings.summary["agent"]
    assert (tally.usage is not None, tally.cost is not None) == (whole, whole)
    assert f"% {shown}" in " ".join(said(findings).split())


def test_an_error_that_spent_tokens_at_an_unknown_cost_leaves_the_cost_unknown():
    manifest, results = spending(run("new", suite(*"PE")), 100, 100)
    results[1].cost = None
    tally = judge((manifest, results)).summary["agent"]
    assert (tally.usage.total, tally.cost) == (200, None)


@pytest.mark.parametrize(("second", "means"), [("E", (100, 200)), ("F", None)])
def test_means_per_trial_cover_the_paired_cases_or_are_unknown(second, means):
    findings = judge(spending(rivals(suite(*"PP"), suite("P", second)), 100, 9000, 200, None))
    assert findings.comparisons[0].per_trial["tokens"] == means


def test_long_settings_are_shown_where_they_differ():
    shared = "Be careful. " * 20
    before, after = (run(end, suite("P"), model=shared + end) for end in ("Ask.", "Guess."))
    assert all(end in said(judge(after, before)) for end in ("careful. Ask.", "careful. Guess."))


def test_a_setting_that_the_baseline_could_not_record_is_no_difference():
    before, after = run("old", suite("P")), run("new", suite("P"), model="n")
    after[0].candidates[0].settings["agentsHome"] = ["AGENTS.md 0123"]
    before[0].candidates[0].unrecorded_settings = ["agentsHome"]
    assert list(judge(after, before).comparisons[0].settings) == ["model"]
    before[0].candidates[0].unrecorded_settings = []
    assert list(judge(after, before).comparisons[0].settings) == ["model", "agentsHome"]


def test_a_difference_is_not_the_agents_if_another_model_played_the_user():
    before, after = run("old", suite(*"P" * 10)), run("new", suite(*"F" * 10))
    before[0].simulator = after[0].simulator = "patient"
    assert judge(after, before).comparisons[0].verdict == "worse"
    after[0].simulator = "curt"
    found = judge(after, before)
    assert "another model played the user" in found.comparisons[0].sentence
    assert "the simulator changed between the runs" in found.gates[0].reason
