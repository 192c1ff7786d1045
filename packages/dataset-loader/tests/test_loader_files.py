import json

import pytest

PROMPT = "vars: {prompt: file://p.txt}"


def test_a_prompt_file_loses_only_its_bom_and_crlf(datasets):
    case = datasets.case({"d.yaml": PROMPT, "p.txt": b"\xef\xbb\xbf  a\r\nb\rc {% x %}\t\n\n"})
    assert case.prompt == "  a\nb\rc {% x %}\t\n\n"


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_a_prompt_file_in_another_encoding_is_refused(datasets, encoding):
    files = {"d.yaml": PROMPT, "p.txt": "Say 你好".encode(encoding)}
    datasets.refuses(files, "d.yaml:1 p.txt is not UTF-8 text; save it as UTF-8")


@pytest.mark.parametrize("text", ["Open file://p.txt", "file://", "file://p.txt\nis missing"])
def test_only_a_whole_value_is_a_reference(datasets, text):
    entry = {"vars": {"prompt": text}, "assert": [{"type": "not-contains", "value": text}]}
    case = datasets.case(json.dumps(entry))
    assert (case.prompt, case.assertions[1].value) == (text, text)


def test_a_reference_is_relative_to_the_file_that_holds_it(datasets):
    case = datasets.case(
        {
            "d.yaml": "vars: {prompt: A}\nassert: [{type: equals, value: file://v.txt}]",
            "d/_defaults.yaml": "assert: [{type: equals, value: file://v.txt}]",
            "v.txt": "root\n",
            "d/v.txt": "domain\n",
        }
    )
    assert [assertion.value for assertion in case.assertions[1:]] == ["domain", "root"]


def test_references_are_loaded_within_nested_values(datasets):
    text = """
        vars: {prompt: A, docs: [{body: file://t.txt}]}
        followUps: [file://t.txt]
        workspace: {files: {a: file://t.txt}}
        reference: [answer: file://t.txt]
        assert:
          - {type: contains-any, value: [file://t.txt, file://t.py]}
          - {type: is-json, value: {properties: {a: file://s.JSON}}}
          - {type: files, config: {equals: {a: file://t.txt}, contains: {a: [file://t.txt]}}}
          - {type: command, config: {from: _fixtures, outputContains: file://t.txt}}
    """
    files = {"t.txt": "T\n", "t.py": "pass", "s.JSON": '{"type": "string"}', "_fixtures/a": ""}
    case = datasets.case({"d.yaml": text, **files})
    assert case.vars["docs"] == [{"body": "T\n"}]
    assert {*case.follow_ups, case.workspace.files["a"], case.reference[0].answer} == {"T\n"}
    assert [assertion.value or assertion.config for assertion in case.assertions[1:]] == [
        ["T", "pass"],
        {"properties": {"a": {"type": "string"}}},
        {"equals": {"a": "T\n"}, "contains": {"a": ["T"]}},
        {"from": str(datasets.root / "_fixtures"), "outputContains": "T"},
    ]


def test_a_url_in_a_tools_arguments_is_not_a_reference(datasets):
    case = datasets.case("""
        vars: {prompt: A}
        reference: [calls: [{name: fetch, arguments: {url: file://page.html}}]]
    """)
    assert case.reference[0].calls[0].arguments == {"url": "file://page.html"}


def test_a_providers_file_refers_to_files_beside_itself(datasets):
    case = datasets.case(
        {
            "d.yaml": "vars: {prompt: A}\noptions: {provider: file://_fixtures/judge.yaml}",
            "_fixtures/judge.yaml": "id: file://judge.py",
            "_fixtures/judge.py": "",
        }
    )
    assert case.options.provider == {"id": f"file://{datasets.root}/_fixtures/judge.py"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id: file://judge.yaml", "refers to itself"),
        ("id: a\nid: b", "judge.yaml:2: duplicate key `id`"),
        ("id: a\n---\nid: b", "a second `---`"),
        ("{id: a, config: {apiKey: made-up}}", "use `apiKeyEnvar: NAME`"),
    ],
)
def test_a_fault_in_a_data_file_is_reported(datasets, content, message):
    case = "vars: {prompt: A}\noptions: {provider: file://_fixtures/judge.yaml}"
    datasets.refuses({"d.yaml": case, "_fixtures/judge.yaml": content}, f"d.yaml:2 {message}")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        pytest.param("x" * 5000, "cannot use the path", id="long"),
        pytest.param("a\0b", "cannot use the path", id="nul"),
        ("~no-such-user/a", "cannot use the path"),
        (".", "not a regular file"),
        ("prompts\\a.txt", "write `/` between folders"),
    ],
)
def test_an_unusable_path_is_a_fault(datasets, path, message):
    datasets.refuses(json.dumps({"vars": {"prompt": f"file://{path}"}}), f"d.yaml:1 {message}")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["../x"], "leaves the workspace"),
        (["/x"], "leaves the workspace"),
        (["a\\..\\..\\x"], "leaves the workspace"),
        (["C:x"], "leaves the workspace"),
        (["a/"], "is a folder"),
        (["a\0"], "NUL"),
        (["文" * 100], "too long"),
        (["a", "./a"], "the same file"),
        (["a", "a/b"], "a is a file"),
    ],
)
def test_workspace_files_that_cannot_be_written_are_refused(datasets, names, message):
    entry = {"vars": {"prompt": "A"}, "workspace": {"files": dict.fromkeys(names, "")}}
    datasets.refuses(json.dumps(entry), f"d.yaml:1 {message}")
