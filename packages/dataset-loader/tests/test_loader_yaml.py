import codecs
import json
import os

import pytest

from dsh_dataset_loader.document import MAX_BYTES, read_document


def value_of(datasets, text):
    document = read_document(datasets.write(text) / "d.yaml")
    assert document.faults == []
    return document.roots[0]


def test_scalars_follow_the_core_schema(datasets):
    texts = ["no", "on", "12:30", "2024-01-02", "1_000", "3.14.2", "="]
    assert value_of(datasets, f"[{', '.join(texts)}]") == texts
    others = value_of(datasets, "[010, 0o10, 0x10, 1e3, True, ~, '1', !!str 1]")
    assert json.dumps(others) == '[10, 8, 16, 1000.0, true, null, "1", "1"]'


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(datasets):
    data = value_of(datasets, "[&a {x: 1, y: 1}, &b {y: 2, z: 2}, {x: 3, <<: [*a, *b]}]")
    assert data[2] == {"x": 3, "y": 1, "z": 2}


def test_an_emoji_escaped_as_in_json_is_one_character(datasets):
    assert value_of(datasets, r'["\ud83d\ude00"]') == ["😀"]


def test_each_section_of_a_file_holds_cases(datasets):
    cases = datasets.cases("---\nvars: {prompt: A}\n---\n- vars: {prompt: B}\n---\n")
    assert [(case.prompt, case.place.line) for case in cases] == [("A", 2), ("B", 4)]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{{ name }}", "starts with `{{`"),
        ("!important", "read as a YAML tag"),
        ("!!binary aGk=", "read as a YAML tag"),
        ("*_write", "unknown alias"),
        ("&a [*a]", "unknown alias"),
        ("{<<: 1}", "takes a mapping"),
        (".nan", "not a finite number"),
        ("1234e567", "quote it"),
        pytest.param("9" * 5000, "not a finite number", id="long decimal"),
        pytest.param("0x" + "f" * 5000, "not a finite number", id="long hex"),
    ],
)
def test_a_misread_value_does_not_hide_later_faults(datasets, value, message):
    text = f"vars:\n  prompt: A\n  x: {value}\nasert: []"
    datasets.refuses(text, f"d.yaml:3 {message}", "d.yaml:4 unknown key")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("a: b", "quote text that holds `: `"),
        ('"open\n\n', "invalid YAML"),
        (r'"\d+"', "single quotes"),
        (r'"C:\Users"', "single quotes"),
        (r'"\ud83d"', "names no character"),
        (r'"\UFFFFFFFF"', "names no character"),
        ("\x1b[31m", "control character U+001B"),
    ],
)
def test_unreadable_yaml_gets_its_line_and_a_remedy(datasets, value, message):
    datasets.refuses(f"vars:\n  prompt: {value}".encode(), f"d.yaml:2 {message}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```yaml\nvars: {prompt: A}\n```", "d.yaml:1 remove the Markdown fence"),
        ("vars:\n\tprompt: A", "d.yaml:2 in place of the tab"),
        ("- description:\xa0A\n  vars: {prompt: A}", "d.yaml:1 no-break"),
        ("description: A\nvars：\n  prompt: A", "d.yaml:2 full-width colon"),
    ],
)
def test_a_slip_of_typing_or_pasting_is_named(datasets, text, expected):
    datasets.refuses(text, expected)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16-le", "utf-16-be", "utf-32"])
def test_other_encodings_are_refused(datasets, encoding):
    datasets.refuses("vars: {prompt: 中文}".encode(encoding), "d.yaml:1 save the file as UTF-8")


CLEAN = """\
- description: 读取文件
  vars:
    prompt: |
      First line.
      Second line: café 😀
  assert:
    - type: contains
      value: 1.10
"""
SAVED_AS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16-le": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "markers": f"# a note\n---\n{CLEAN}...\n".encode("utf-8-sig"),
    "quotes": CLEAN.replace("1.10", '"1.10"').replace("type", "'type'").encode(),
    "trailing": CLEAN.replace(":\n", ":  \n").replace("1.10\n", "1.10  # a note").encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_however_it_was_saved_a_file_gives_the_same_case(datasets, name):
    case = datasets.case(SAVED_AS[name])
    assert (case.id, case.prompt) == ("d-读取文件", "First line.\nSecond line: café 😀\n")
    assert case.assertions == datasets.case(CLEAN).assertions


def test_a_huge_file_is_refused_unread(datasets):
    root = datasets.write({"a.yaml": "vars: {prompt: file://p}", "b.yaml": "", "p": ""})
    for name in ("b.yaml", "p"):
        os.truncate(root / name, MAX_BYTES + 1)
    datasets.refuses(None, "a.yaml:1 larger than 32 MiB", "b.yaml: larger than 32 MiB")


def test_deep_nesting_is_refused_also_through_aliases(datasets):
    datasets.refuses("[" * 100_000, "d.yaml:1 nested more than 64 deep")
    chain = ", ".join(f"&a{n + 1} [*a{n}]" for n in range(100))
    datasets.refuses(f"[&a0 [], {chain}]", "d.yaml:1 nested more than 64 deep")


def test_aliases_and_vars_cannot_expand_without_bound(datasets):
    doubling = ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(50))
    datasets.refuses(f"[&a0 x, {doubling}]", "d.yaml:1 aliases expand past 64 MiB")
    entry = {"vars": {"prompt": "{{a}}" * 10_000, "a": "x" * 10_000}}
    datasets.refuses(json.dumps(entry), "d.yaml:1 past 32 MiB")
