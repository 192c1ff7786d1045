"""promptfoo's own tables of tests."""

import csv
import io
import json

import pytest

from dsh_dataset_loader.toolkit import cautions


def table(*rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return {"d.yaml": "- file://_fixtures/t.csv", "_fixtures/t.csv": text.getvalue().encode()}


def written(case):
    return [each.model_dump(exclude_none=True) for each in case.assertions[1:]]


def test_every_special_column_has_its_effect(datasets):
    row = {
        "prompt": "Who is {{ agent }}?",
        "agent": "007",
        "__expected1": "icontains: bond",
        "__expected2": "levenshtein:{{ agent }}",
        "__expected3": "",
        "__config:__expected2:threshold": "3",
        "__description": "spies",
        "__prefix": "Well. ",
        "__suffix": " Be brief.",
        "__metric": "trivia",
        "__threshold": "0.9",
        "__metadata:caseId": "bond",
        "__metadata:category": "film",
        "__metadata:tags[]": r"a, b\,c",
        "__providerOutput": "",
    }
    case = datasets.case(table(row))
    assert (case.id, case.category, case.description) == ("bond", "film", "spies")
    assert (case.prompt, case.threshold) == ("Well. Who is 007? Be brief.", 0.9)
    assert (case.metadata["tags"], case.file.name) == (["a", "b,c"], "d.yaml")
    assert written(case) == [
        {"type": "icontains", "value": "bond", "metric": "trivia"},
        {"type": "levenshtein", "value": "007", "threshold": 3, "metric": "trivia"},
    ]


EXPECTED = {
    "007": {"type": "equals", "value": "007"},
    "Note: none": {"type": "equals", "value": "Note: none"},
    "is-json": {"type": "is-json"},
    "not-contains: a: b": {"type": "not-contains", "value": "a: b"},
    'contains-any: a, "b,c",,"d""e"': {"type": "contains-any", "value": ["a", "b,c", 'd"e']},
    "starts-with:A": {"type": "starts-with", "value": "A"},
    "similar:cat": {"type": "similar", "value": "cat", "threshold": 0.8},
    "similar:dot(0.5):cat": {"type": "similar:dot", "value": "cat", "threshold": 0.5},
    "latency(500)": {"type": "latency", "threshold": 500},
    "fn: output > 1": {"type": "javascript", "value": "output > 1"},
    "grade: is kind": {"type": "llm-rubric", "value": "is kind"},
    "file://answer.txt": {"type": "equals", "value": "42"},
}


@pytest.mark.parametrize("cell", EXPECTED)
def test_an_expected_cell_becomes_promptfoos_assertion(datasets, cell):
    files = table({"prompt": "Go.", "__expected": cell}) | {"answer.txt": "42\n"}
    assert written(datasets.case(files)) == [EXPECTED[cell]]


REFUSED = {
    ": no column `prompt`": {"question": "Go."},
    ": did you mean `__expected`": {"prompt": "Go.", "_expected": "x"},
    ": needs a key": {"prompt": "Go.", "__metadata": "x"},
    ": no column `__config:__expected:weight`": {"prompt": "Go.", "__config:__expected:weight": 1},
    ":2 `providerOutput`": {"prompt": "Go.", "__providerOutput": "x"},
    ":2 `__threshold` is '0,5'": {"prompt": "Go.", "__threshold": "0,5"},
    ":2 needs a `value`": {"prompt": "Go.", "__expected": "contains:"},
    ":2 do not enclose it": {"prompt": "Go.", "__expected": 'contains-all: "a, b'},
    ":2 prompt is missing or empty": {"prompt": "", "__expected": "x"},
    ":2 counts only filled cells": {
        "prompt": "Go.",
        "__expected1": "",
        "__expected2": "bleu:x",
        "__config:__expected2:threshold": "0.1",
    },
}


@pytest.mark.parametrize("expected", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(datasets, expected):
    datasets.refuses(table(REFUSED[expected]), f"_fixtures/t.csv{expected}")


def test_each_line_of_jsonl_is_a_case_whose_id_survives_sorting(datasets):
    tests = [
        {"vars": {"prompt": "Go."}, "assert": [{"type": "equals", "value": n}]} for n in (1, 2)
    ]

    def files(tests):
        return {"d.yaml": "- file://t.jsonl", "t.jsonl": "\n".join(map(json.dumps, tests))}

    cases = datasets.cases(files(tests))
    assert [written(case)[0]["value"] for case in cases] == ["1", "2"]
    assert [c.id for c in datasets.cases(files(tests[::-1]))] == [c.id for c in cases[::-1]]
    datasets.refuses(files([tests[0], tests[1] | {"asert": []}]), "t.jsonl:2 did you mean `assert`")
    datasets.refuses(files([{"question": "Go."}]), "t.jsonl: under `rows:`")


def test_rows_with_no_assertion_get_one_warning(datasets):
    rows = [{"prompt": prompt, "expected": "x"} for prompt in "AB"]
    (caution,) = cautions(datasets.cases(table(*rows)))
    assert "a row with no assertion passes any answer" in caution.message
    assert not cautions(datasets.cases(table({"prompt": "A", "__expected": "x"})))


@pytest.mark.parametrize("name", ["mustPass", "Must pass", "__mustPass", "__metadata:mustPass"])
def test_a_column_that_only_seems_to_make_a_case_must_pass_is_refused(datasets, name):
    files = table({"prompt": "A", "__expected": "B", name: "TRUE"})
    datasets.refuses(files, f"_fixtures/t.csv: the column `{name}` would make no case")
