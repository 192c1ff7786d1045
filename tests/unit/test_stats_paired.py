import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dsh_evals.stats import compare


def suite(passes, trials):
    return {f"c{i}": [True] * n + [False] * (trials - n) for i, n in enumerate(passes)}


def test_single_trials_get_the_exact_mcnemar_test():
    paired = compare(suite([1] * 10 + [0] * 40, 1), suite([0] * 20 + [1] * 30, 1))
    assert (paired.test, paired.verdict, paired.cases) == ("exact McNemar", "better", 50)
    assert paired.p_value == pytest.approx(0.002221, abs=5e-7)
    assert (len(paired.won), len(paired.lost), paired.difference) == (30, 10, 0.4)


@pytest.mark.parametrize("seed", range(5))
def test_repeats_get_the_same_p_value_as_scipys_full_enumeration(seed):
    old, new = np.random.default_rng(seed).binomial(5, [[0.5], [0.7]], (2, 10))
    expected = stats.permutation_test((new - old,), np.sum, permutation_type="samples").pvalue
    paired = compare(suite(old, 5), suite(new, 5))
    assert paired.test == "paired permutation"
    assert paired.p_value == pytest.approx(expected)


@pytest.mark.parametrize("trials", [1, 20])
@pytest.mark.parametrize(("cases", "verdict"), [(5, "undecided"), (6, "worse")])
def test_a_verdict_takes_six_changed_cases_whatever_the_repeats(cases, verdict, trials):
    assert compare(suite([trials] * cases, trials), suite([0] * cases, trials)).verdict == verdict


def test_more_repeats_alone_do_not_make_an_agent_look_worse():
    assert compare(suite([1] * 10, 1), suite([9] * 10, 10)).verdict == "undecided"
    assert compare(suite([1] * 10, 1), suite([3] * 10, 10)).verdict == "worse"


@pytest.mark.parametrize("trials", [1, 3])
def test_identical_runs_still_leave_room_for_a_difference(trials):
    same = suite([trials] * 10, trials)
    paired = compare(same, same)
    assert (paired.difference, paired.p_value, paired.verdict) == (0, 1, "undecided")
    assert paired.interval == pytest.approx((-0.197, 0.197), abs=1e-3)


def test_a_large_suite_gets_students_interval():
    old, new = np.random.default_rng(0).binomial(3, [[0.4], [0.7]], (2, 100))
    expected = stats.ttest_rel(new / 3, old / 3).confidence_interval()
    assert compare(suite(old, 3), suite(new, 3)).interval == pytest.approx(tuple(expected))


def test_only_cases_graded_on_both_sides_are_paired():
    before = {"a": [False], "gone": [True, True], "b": [], "c": [True]}
    after = {"a": [True], "new": [False], "b": [True], "c": []}
    paired = compare(before, after)
    assert (paired.cases, paired.won, paired.lost, paired.test) == (1, ["a"], [], "exact McNemar")


def test_no_case_in_common_is_undefined_not_zero():
    paired = compare({"a": [True]}, {"b": [True]})
    assert (paired.difference, paired.interval, paired.p_value) == (None, None, None)
    assert (paired.cases, paired.verdict) == (0, "undecided")


def test_ten_thousand_cases_with_ragged_repeats_give_one_answer_in_any_order():
    generator = random.Random(0)
    before, after = (
        {
            str(case): [generator.random() < chance for _ in range(generator.randint(7, 11))]
            for case in range(10_000)
        }
        for chance in (0.7, 0.71)
    )
    paired = compare(before, after)
    assert paired.verdict == "better"
    assert compare(before, dict(reversed(after.items()))).p_value == paired.p_value


trials = st.lists(st.booleans(), min_size=1, max_size=6)


@settings(max_examples=60)
@given(st.lists(st.tuples(trials, trials), min_size=1, max_size=20))
def test_interval_holds_the_difference_and_never_contradicts_the_verdict(pairs):
    before, after = ({str(i): pair[side] for i, pair in enumerate(pairs)} for side in (0, 1))
    paired = compare(before, after)
    low, high = paired.interval
    assert -1 <= low <= paired.difference <= high <= 1
    assert low < high
    assert {"better": low >= 0, "worse": high <= 0, "undecided": low <= 0 <= high}[paired.verdict]
