import json
import re

import pytest


def test_health_comes_first_then_the_domain_then_the_case(datasets):
    plain, own = datasets.cases(
        {
            "d/_defaults.yaml": """
                assert:
                  - {type: contains, value: domain}
                  - {type: executionHealth, metric: domain}
            """,
            "d.yaml": "vars: {prompt: A}",
            "d/x.yaml": """
                vars: {prompt: B}
                assert: [{type: contains, value: case}, {type: executionHealth, metric: case}]
            """,
        }
    )
    assert [(a.metric, a.value) for a in plain.assertions] == [("domain", None), (None, "domain")]
    assert [(a.metric, a.value) for a in own.assertions] == [
        ("case", None),
        (None, "domain"),
        (None, "case"),
    ]


def test_a_case_with_empty_sections_checks_health(datasets):
    case = datasets.case("vars: {prompt: A}\ndescription: ''\nassert:\nfollowUps:\nlimits:\n")
    assert [assertion.type for assertion in case.assertions] == ["executionHealth"]
    assert case.metadata == {"caseId": "d-a", "domain": "d"}


def test_a_case_overrides_the_defaults_key_by_key(datasets):
    case = datasets.case(
        {
            "_fixtures/app/a.txt": "",
            "d/_defaults.yaml": """
                workspace: {from: ../_fixtures/app, setup: make, teardown: clean}
                limits: {seconds: 5, steps: 6}
                runtime: {serial: true}
            """,
            "d.yaml": "vars: {prompt: A}\nworkspace: {setup: null}\nlimits: {steps: 7}",
        }
    )
    assert case.workspace.source == datasets.root / "_fixtures/app"
    assert (case.workspace.setup, case.workspace.teardown) == (None, "clean")
    assert (case.limits.seconds, case.limits.steps, case.runtime.serial) == (5, 7, True)


def test_the_older_spelling_names_our_checks_and_any_other_script_is_the_users(datasets):
    text = """
        vars: {prompt: A}
        assert:
          - {type: javascript, value: "file://../dist/assertions.js:executionHealth"}
          - type: javascript
            value: file://../../any/assertions.js:toolBehavior
            threshold: 1
            config: {required: [read]}
          - {type: javascript, value: "file://assertions.js:mine"}
    """
    health, tools, mine = datasets.case({"d.yaml": text, "assertions.js": ""}).assertions
    assert (health.type, health.value) == ("executionHealth", None)
    assert (tools.type, tools.config) == ("toolBehavior", {"required": ["read"]})
    assert (mine.type, mine.value) == ("javascript", f"file://{datasets.root}/assertions.js:mine")


def test_a_rubric_may_come_from_the_options(datasets):
    case = datasets.case(
        "vars: {prompt: A}\noptions: {rubricPrompt: R}\nassert: [type: llm-rubric]"
    )
    assert case.options.rubric_prompt == "R"


def test_only_the_cases_own_vars_are_filled(datasets):
    kept = "${#a[@]} {{ env.X }} {% if %} {# {{ other }} {{ prompt }}"
    variables = {"prompt": "{{who}} {{ 名 }} " + kept, "who": "{{ 名 }}", "名": [1, "二"]}
    check = {"type": "contains", "value": "{{ 名 }} {{ env.X }}"}
    case = datasets.case(json.dumps({"vars": variables, "assert": [check]}))
    assert case.prompt == '{{ 名 }} [1, "二"] ' + kept
    assert case.assertions[1].value == '[1, "二"] {{ env.X }}'


def test_a_list_var_can_be_the_list_of_contains_any(datasets):
    case = datasets.case("""
        vars: {prompt: A, bad: [x, 1.10]}
        assert: [{type: not-contains-any, value: "{{ bad }}"}]
    """)
    assert case.assertions[1].value == ["x", "1.10"]


@pytest.mark.parametrize("typed", ["1.10", "007", "0", "0x1F", "1e3", "+86", "-0", "1.0", "9" * 30])
def test_a_number_where_text_is_meant_stays_as_typed(datasets, typed):
    text = """
        description: N
        metadata: {caseId: N, category: N}
        vars: {prompt: N, n: N}
        followUps: [N, "{{ n }}"]
        workspace: {files: {a.txt: N}}
        reference: [answer: N]
        assert:
          - {type: not-contains, value: N}
          - {type: equals, value: N}
          - {type: starts-with, value: N}
          - {type: contains-all, value: [N]}
    """
    case = datasets.case(re.sub(r"\bN\b", typed, text))
    assert {case.id, case.category, case.description, case.prompt, *case.follow_ups} == {typed}
    assert (case.workspace.files["a.txt"], case.reference[0].answer) == (typed, typed)
    assert [a.value for a in case.assertions[1:]] == [typed, typed, typed, [typed]]


def test_a_number_in_data_stays_a_number(datasets):
    case = datasets.case("""
        vars: {prompt: A}
        limits: {steps: 010}
        assert: [{type: equals, value: {price: 1.10}}, {type: word-count, value: 05}]
    """)
    values = [assertion.model_dump()["value"] for assertion in case.assertions[1:]]
    assert json.dumps([case.limits.steps, *values]) == '[10, {"price": 1.1}, 5]'


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("Reads the file, twice!", "d-reads-the-file-twice"),
        ("读取 配置，文件", "d-读取-配置-文件"),
        ("फ़ाइल पढ़ें", "d-फ़ाइल-पढ़ें"),
        ("cafe\u0301", "d-café"),
    ],
)
def test_an_id_is_derived_in_any_script(datasets, description, expected):
    case = datasets.case(json.dumps({"description": description, "vars": {"prompt": "A"}}))
    assert case.id == expected


def test_derived_ids_are_short_distinct_and_independent_of_order(datasets):
    prompts = ["C", "C#", "C++", "👍", "👎", "long " * 99 + "a", "long " * 99 + "b"]
    entries = [{"vars": {"prompt": prompt}} for prompt in prompts]
    ids = [case.id for case in datasets.cases(json.dumps(entries))]
    assert len(set(ids)) == len(prompts)
    assert max(map(len, ids)) < 110
    assert [case.id for case in datasets.cases(json.dumps(entries[::-1]))] == ids[::-1]


def test_vars_that_only_share_a_name_with_a_key_of_the_case_are_kept(datasets):
    case = datasets.case("""
        vars:
          prompt: Stay under {{ threshold }}.
          threshold: 0.5
          limits: {daily: 3}
          options: [a, b]
          reference: Paris
        metadata: {subcategory: x}
    """)
    assert (case.prompt, case.vars["limits"]) == ("Stay under 0.5.", {"daily": 3})
    assert case.metadata["subcategory"] == "x"


@pytest.mark.parametrize(
    "pattern", [r"(?<year>\d{4})", r"([^]*)[a]", r"\p{L}", r"(?<=a+)b", "[[a]"]
)
def test_a_pattern_that_only_javascript_knows_is_accepted(datasets, pattern):
    entry = {"vars": {"prompt": "A"}, "assert": [{"type": "regex", "value": pattern}]}
    assert datasets.case(json.dumps(entry)).assertions[1].value == pattern
