from dsh_assertions import Rule, Verdict
from dsh_provider import Attempt


def test_a_failed_guard_settles_a_trial_that_has_an_undecided_rule():
    unknown = Rule(metric="dsh.files.unchanged.x", passed=None, reason="nothing matches")
    limit = Rule(metric="dsh.limits.steps", passed=False, reason="stopped")
    assert Attempt(verdicts=[Verdict(rules=[unknown])]).undecided == [unknown]
    assert Attempt(verdicts=[Verdict(rules=[unknown])], guards=[limit]).undecided == []
