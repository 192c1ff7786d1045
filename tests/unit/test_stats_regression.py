import pytest

from dsh_evals.stats import check_regression


def one_collapse(cases, before, after):
    old = {f"c{i}": [True] * before for i in range(cases)}
    return old, {case: [case != "c0"] * after for case in old}


def test_one_flip_in_single_trials_is_only_a_suspect():
    gate = check_regression(*one_collapse(10, 1, 1))
    assert (gate.holds, gate.broken, gate.suspects) == (True, [], ["c0"])


def test_one_flip_on_the_same_traces_fails_the_gate():
    gate = check_regression(*one_collapse(10, 1, 1), same_traces=["c0"])
    assert (gate.holds, gate.broken, gate.suspects) == (False, ["c0"], [])


@pytest.mark.parametrize(
    ("cases", "needed"), [(1, 3), (2, 4), (6, 4), (7, 5), (25, 5), (26, 6), (102, 6), (103, 7)]
)
def test_a_collapse_counts_from_the_repeats_needed(cases, needed):
    too_few = check_regression(*one_collapse(cases, needed - 1, needed - 1))
    assert (too_few.holds, too_few.repeats_needed) == (True, needed)
    enough = check_regression(*one_collapse(cases, needed, needed))
    assert (enough.holds, enough.broken) == (False, ["c0"])


def test_many_new_repeats_do_not_make_up_for_one_baseline_trial():
    assert check_regression(*one_collapse(10, 1, 20)).holds


def test_a_worse_verdict_fails_the_gate_with_no_case_broken():
    gate = check_regression(dict.fromkeys("abcdef", (True,)), dict.fromkeys("abcdef", (False,)))
    assert (gate.holds, gate.broken, gate.suspects) == (False, [], list("abcdef"))


def test_a_case_that_already_failed_does_not_fail_the_gate():
    before = {"never": [False] * 9, "flaky": [True] * 8 + [False]}
    gate = check_regression(before, dict.fromkeys(before, (False,) * 9), same_traces=before)
    assert (gate.holds, gate.suspects) == (True, ["flaky"])


def test_gains_elsewhere_do_not_hide_a_broken_case():
    before = {f"c{i}": [i == 0] * 6 for i in range(20)}
    gate = check_regression(before, {case: [not old[0]] * 6 for case, old in before.items()})
    assert (gate.paired.verdict, gate.holds) == ("better", False)


def test_the_gate_does_not_hold_without_a_paired_case():
    gate = check_regression({"a": [True]}, {"a": []}, same_traces=["a"])
    assert (gate.holds, gate.broken) == (False, [])
