def test_a_case_must_pass_if_it_says_so_or_else_if_its_domain_does(datasets):
    cases = datasets.cases(
        {
            "strict/_defaults.yaml": "mustPass: true",
            "strict/a.yaml": "[{vars: {prompt: A}}, {vars: {prompt: B}, mustPass: false}]",
            "usual.yaml": "[{vars: {prompt: C}}, {vars: {prompt: D}, mustPass: true}]",
        }
    )
    assert [case.must_pass for case in cases] == [True, False, False, True]


def test_a_misplaced_or_doubtful_must_pass_is_refused(datasets):
    datasets.refuses("- vars: {prompt: A}\n  mustPass: 2", "d.yaml:2 valid boolean")
    datasets.refuses("- vars: {prompt: A, mustPass: true}", "d.yaml:1 indented under `vars`")
