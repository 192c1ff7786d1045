from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict, field_validator

from dsh_dataset_loader import DatasetError, read_model


def test_every_fault_of_every_file_is_reported_at_once(datasets):
    files = {
        "a.yaml": "- vars: [",
        "d/_defaults.yaml": """
            asert: []
            assert:
              - type: toolBehavior
                config:
                  requierd: [read]
        """,
        "d/x.yaml": """
            - metadata: {caseId: 001}
              description: one
              description: two
              vars:
                a: file://a.txt
                b: file://b.txt
                assert: []
              assert:
                - type: contians
                - type: contains
                  wieght: 2
                - type: toolBehavior
            - vars: {prompt: A}
              metadata: {caseId: "001"}
        """,
    }
    datasets.refuses(
        files,
        "a.yaml:2 invalid YAML",
        "d/_defaults.yaml:1 did you mean `assert`?",
        "d/_defaults.yaml:5 did you mean `required`?",
        "d/x.yaml:3 duplicate key `description`, first on line 2",
        "d/x.yaml:4 the prompt is missing",
        "d/x.yaml:5 a.txt does not exist",
        "d/x.yaml:6 b.txt does not exist",
        "d/x.yaml:7 `assert` is indented under `vars`",
        "d/x.yaml:9 did you mean `contains`?",
        "d/x.yaml:10 needs a `value`",
        "d/x.yaml:11 did you mean `weight`?",
        "d/x.yaml:12 has no rule",
        "d/x.yaml:14 x.yaml:1; set a unique `metadata.caseId`",
    )


def test_faults_in_a_set_stand_at_their_own_lines(datasets):
    text = """
        vars: {prompt: A}
        assert:
          - type: assert-set
            transform: output
            assert:
              - type: executionHealth
              - type: javascript
                value: file://dist/assertions.js:toolBehavior
                config: {requierd: [a]}
          - type: executionHealth
          - {type: javascript, value: "file://assertions.js:executionHealth"}
    """
    datasets.refuses(
        text,
        "d.yaml:4 assert-set takes no `transform`",
        "d.yaml:6 cannot be inside `assert-set`",
        "d.yaml:9 did you mean `required`?",
        "d.yaml:11 a second executionHealth",
    )


def test_a_merged_fault_is_reported_once_and_a_merged_id_where_it_repeats(datasets):
    text = """
        - &base
          metadata: {caseId: one}
          vars: {prompt: A}
          limits: {secnods: 5}
        - <<: *base
    """
    datasets.refuses(text, "d.yaml:4 did you mean `seconds`?", "d.yaml:5 duplicate id `one`")


def test_a_faulty_case_still_holds_its_derived_id(datasets):
    text = "- {description: same}\n- {description: same, vars: {prompt: A}}"
    datasets.refuses(text, "d.yaml:1 `vars` is missing", "d.yaml:2 duplicate id `d-same`")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prompt: B", "it belongs under `vars`"),
        ("caseId: a", "it belongs under `metadata`"),
        ("config: {required: [a]}", "it belongs in an item of `assert`"),
        ("runtime: {fresh: true}", "_defaults.yaml"),
        ("providerOutput: B", "under `reference`"),
        ("options: {repeat: 3}", "use --repeat"),
        ("metadata: {case_id: a}", "did you mean `caseId`?"),
        ("metadata: {catagory: a}", "did you mean `category`?"),
        ("metadata: {assert: []}", "indented under `metadata`"),
        ("  asserts: [type: is-json]", "indented under `vars`"),
        ("  reference: [answer: B]", "indented under `vars`"),
        ("  limits: {seconds: 5}", "indented under `vars`"),
        ("  threshold: 0.5", "indented under `vars`"),
        ("  followUps: [B]", "indented under `vars`"),
        ("threshold: nan", "finite number"),
        ("threshold: -1", "greater than or equal to 0"),
        ("limits: {steps: true}", "must be a number"),
        ("limits: {seconds: 5m}", '`limits.seconds` is "5m"'),
        ("followUps: [' ']", "a follow-up is empty"),
        ("workspace: {from: ''}", "the path is empty"),
        ('workspace: {setup: "a\\0"}', "NUL"),
        ("reference: [{}]", "needs `calls` or an `answer`"),
        ("reference: [calls: [{name: a, capture: {b: (}}]]", "not a valid regular expression"),
        ("assert: {type: is-json}", "must be a list"),
    ],
)
def test_a_slip_in_a_case_gets_its_remedy(datasets, line, message):
    datasets.refuses(f"vars:\n  prompt: A\n{line}", f"d.yaml:3 {message}")


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ("type: executionHealth, required: [a]", "under the `config` of toolBehavior"),
        ("type: toolBehavior, config: {required: [a], weight: 2}", "in an item of `assert`"),
        ("type: toolBehavior, config: [a]", "must be a mapping"),
        ("type: rootMetrics, value: a", "its rules go in `config`"),
        ("type: not-toolBehavior", "unknown assertion type"),
        ("type: javascript, value: 'file://assertions.js:toolBehaviour'", "`type: toolBehavior`"),
        ("type: contains, value: a, config: {caseSensitive: false}", "takes no `config`"),
        ("type: contains, value: a, threshold: 0.5", "takes no `threshold`"),
        ("type: is-json, assert: [type: is-xml]", "only `assert-set` takes `assert`"),
        ("type: assert-set", "is empty"),
        ("type: latency", "needs a `threshold`"),
        ("type: llm-rubric", "needs a `value`"),
        ("type: not-contains, value: ''", "needs a `value`"),
        ("type: not-contains, value: [a, b]", "`contains-any`"),
        ("type: contains, value: True", "put it in quotes"),
        ("type: contains-any, value: [a, '']", "none empty"),
        ("type: not-contains-any, value: [error: a]", "put each in quotes"),
        ("type: regex, value: 'f(x'", "not a valid regular expression"),
        ("type: regex, value: '(?i)a'", "JavaScript"),
        ("type: regex, value: 'a{99999999999999999999}'", "unusable"),
        ("type: equals, value: a, normalizeUnicode: nfx", '`assert.normalizeUnicode` is "nfx"'),
        ("type: contains, value: '{{ blank }}'", "once the case's vars are filled"),
    ],
)
def test_an_assertion_that_cannot_do_what_it_says_is_refused(datasets, assertion, message):
    text = f"assert: [{{{assertion}}}]\nvars: {{prompt: A, blank: null}}"
    datasets.refuses(text, f"d.yaml:1 {message}")


def test_rules_level_with_their_config_are_refused(datasets):
    text = """
        vars: {prompt: A}
        assert:
          - type: toolBehavior
            config:
            forbidden: [bash]
    """
    datasets.refuses(text, "d.yaml:4 no rule", "d.yaml:5 under the `config` of toolBehavior")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("promt: A", "rename `promt`"),
        ("prompt: [A, B]", "must be text"),
        ("prompt: '{{ q }}', q: ''", "empty once its vars are filled"),
        ("prompt: Hello, world", "put text that holds a comma in quotes"),
    ],
)
def test_a_prompt_that_would_not_arrive_is_refused(datasets, variables, message):
    datasets.refuses(f"vars: {{{variables}}}", f"d.yaml:1 {message}")


def test_a_case_cannot_turn_off_its_domains_assertions(datasets):
    files = {
        "d.yaml": "vars: {prompt: A}\noptions: {disableDefaultAsserts: true}",
        "d/_defaults.yaml": "assert: [type: is-json]",
    }
    datasets.refuses(files, "d.yaml:1 cannot turn off _defaults.yaml")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    home: Path = Path()

    @field_validator("home")
    @classmethod
    def _looked_at(cls, home):
        home.stat()
        return home


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# settings\nhoem: .", r"s\.yaml:2: unknown key `hoem`; did you mean `home`\?"),
        ("home: .\n---\nhome: .", r"s\.yaml:3: a second `---`"),
        pytest.param("home: " + "x" * 5000, r"s\.yaml:1: .* unusable", id="long"),
    ],
)
def test_any_model_is_read_with_the_same_messages(datasets, text, message):
    with pytest.raises(DatasetError, match=message):
        read_model(Settings, datasets.write({"s.yaml": text}) / "s.yaml")
