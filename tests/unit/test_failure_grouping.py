"""How failures are grouped, for results that are made up rather than run."""

import json
import random
from pathlib import Path

import pytest

from dsh_assertions.trace import Session, Step, ToolCall, ToolResult, Trace, Turn
from dsh_evals.analysis.failures.groups import group_trials
from dsh_evals.store import AssertionResult, Problem, RunFolder, TrialResult
from dsh_evals.store.excerpts import call_excerpts, result_excerpts
from dsh_evals.store.failed_calls import FailedCall, error_line

TOOL_ERRORS = Problem(cause="dsh.health.toolErrors", text="a call failed")
WRONG = Problem(cause="contains", text="it lacks the text")
TWO_NAMES = [("Tea", "Acme Corp"), ("Green Olives", "Globex"), ("Rye", "Wayne and Sons")]
RELEASED = sorted(Path(__file__).parents[1].glob("promises/releases/*/runs/*/run.json"))


def trial(case_id, *problems, status="fail", candidate="only", **more):
    status = status if problems else "pass"
    names = {"case_id": case_id, "domain": "d", "candidate": candidate, "repeat": 0}
    return TrialResult(**names, status=status, problems=problems, **more)


def printed(output):
    return Problem(cause="dsh.command.exitCode", text=f"`make` exited with 1; output:\n{output}")


def met(error, tool="read", worked_later=False):
    return [FailedCall(tool=tool, error=error, is_tool_error=True, worked_later=worked_later)]


def cases_of(*results, status="fail"):
    return sorted("".join(group.cases) for group in group_trials(results, status))


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (
            "E   KeyError: 'a'\nt.py:3: KeyError\nFAILED t.py::t - KeyError: ...\n1 failed in 0.1s",
            "KeyError: 'a'",
        ),
        ("ImportError: Failed\nOSError: no disk\n---\nFAILED (errors=1)", "OSError: no disk"),
        (
            "Error: Cannot find module 'x'\n" + " at load\n" * 9 + "Node.js v20",
            "Error: Cannot find module 'x'",
        ),
        ("[stderr]\nsh: jq: not found\nmake: *** [all] Error 127", "sh: jq: not found"),
        ("0 passed, 2 failed: a (TypeError: bad), b (TypeError: bad)", "TypeError: bad"),
        ("warning: cannot cache\n1\n2\n3\nthe disk is full", "the disk is full"),
        ("fatal: it is locked\n1\n2\n3\nIf it still fails, wait.", "fatal: it is locked"),
        ("(no output)", ""),
    ],
)
def test_the_line_that_names_an_error_is_found(output, line):
    assert error_line(output) == line


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"No module named '{name}'" for name in ("yaml", "yaml", "lxml", "lxml")], ["ab", "cd"]),
        ([f"KeyError: '{name}'" for name in ("id", "name", "city")], ["abc"]),
        ([f"no customer called {name}" for name in ("Ann", "Bo", "Cy")], ["abc"]),
        ([f"the office in {name} has no zone" for name in ("Rome", "La Paz", "Ulm")], ["abc"]),
        ([f"{name} was never asked to sign" for name in ("Ann Lee", "Bo", "Cy")], ["abc"]),
        ([f"客户{name}的账户已被冻结" for name in ("张三", "欧阳修", "李四")], ["abc"]),
        (["订单17不存在", "余额还差5元", "订单902不存在", "余额还差31元"], ["ac", "bd"]),
        (
            [f'cannot read "{path}"' for path in ("a/b.md", "c.md", "d.md", "政策/退款.md")],
            ["abcd"],
        ),
        (["找不到“发票”", "找不到“上月的全部收据”"], ["ab"]),
        ([f"Error executing tool {name}: locked" for name in ("pay", "stock")], ["ab"]),
        ([f"Error executing tool pay: {why}" for why in ("locked", "gone", "late")], [*"abc"]),
        ([f"None != {value}" for value in ("3", "'a b'", "[1, [2]]", "True")], ["abcd"]),
        ([f"None != {value}" for value in ("3", "4", "5", "{'a': 1}")], ["abcd"]),
        ([f"we cannot ship {a} as the shop of {b} is shut" for a, b in TWO_NAMES], ["abc"]),
        (["the disk is full", "the token has expired", "the host went away"], [*"abc"]),
        (["job 7f3a9c in /tmp/a/x.txt took 31 s", "job 00b1ee in /var/y.csv took 2.5 s"], ["ab"]),
    ],
)
def test_a_word_that_changes_with_the_case_does_not_split_a_cause(lines, expected):
    results = [trial(name, printed(line)) for name, line in zip("abcd", lines, strict=False)]
    assert cases_of(*results) == expected


def test_an_error_that_did_no_harm_elsewhere_does_not_join_other_causes():
    stumbled = met("not found", worked_later=True)
    missing = Problem(cause="dsh.files.exists.x", text="nothing matches x")
    passes = [trial(name, failed_calls=stumbled) for name in "pq"]
    fails = [trial(n, p, failed_calls=stumbled) for n, p in (("a", WRONG), ("b", missing))]
    assert cases_of(*passes, *fails) == ["a", "b"]


def on_files(rule, text="", paths=()):
    return Problem(cause=f"dsh.files.{rule}", text=text, paths=paths)


@pytest.mark.parametrize(
    ("kind", "value", "answer", "is_wrapped"),
    [
        ("is-json", "", '```json\n{"a": 1}\n```', True),
        ("is-json", "", "Here it is: [1, 2]", True),
        ("is-json", "", '{"a": 1}', False),  # It failed the schema.
        ("is-json", "", '{"a": [1], }', False),
        ("starts-with", "[", "```json\n[1]\n```", True),
        ("starts-with", "[", "None, see [1].", False),
        ("equals", "4", "It is 4.", True),
        ("equals", "4", "It is 4.5, 42 or -4.", False),
    ],
)
def test_the_expected_answer_is_found_inside_other_text(kind, value, answer, is_wrapped):
    failed = AssertionResult(name=kind, type=kind, passed=False, score=0, reason="", value=value)
    problem = Problem(cause=kind, text="no", assertion=0)
    (group,) = group_trials([trial("a", problem, output=answer, assertions=[failed])], "fail")
    assert ("around its answer" in group.summary) == is_wrapped


def answered(case_id, kind, value, **more):
    failed = AssertionResult(name=kind, type=kind, passed=False, score=0, reason="", value=value)
    problem = Problem(cause=kind, text=f"no {case_id}", assertion=0)
    return trial(case_id, problem, assertions=[failed], output="0", **more)


def ran(error, worked_later=False):
    return [FailedCall(tool="bash", error=error, is_tool_error=False, worked_later=worked_later)]


def test_a_question_back_is_one_cause_unless_passing_trials_ask_too():
    results = [
        trial("a", on_files("exists.log"), output="Create it?", steps=2),
        trial("b", on_files("contains.web"), output="Shall I go ahead?", steps=2),
        trial("c", on_files("exists.x"), output="More?", steps=2, changed_files={"y": "added"}),
        trial("d", on_files("absent.old", paths=["old"]), output="May I delete it?", steps=2),
    ]
    assert cases_of(*results, trial("p", output="Done.")) == ["abd", "c"]
    assert cases_of(*results, trial("p", output="Anything else?")) == ["ac", "b", "d"]


def test_a_trial_at_a_limit_joins_the_error_that_failed_other_trials():
    limit = Problem(cause="dsh.limits.steps", text="stopped")
    results = [
        *(trial(name, WRONG, failed_calls=ran("no module")) for name in "axy"),
        trial("b", limit, failed_calls=ran("no module")),
        trial("c", WRONG),
    ]
    assert cases_of(*results) == ["axyb", "c"]


@pytest.mark.parametrize(("values", "may_differ"), [("xy", True), ("xx", False), ("x", False)])
def test_a_group_with_no_shared_evidence_says_so(values, may_differ):
    results = [answered(f"case-{n}", "contains", value) for n, value in enumerate(values)]
    (group,) = group_trials(results, "fail")
    assert group.summary.endswith("(the causes may differ)") == may_differ


def test_a_tool_error_is_not_called_recovered_if_nothing_shows_that():
    gave_up = [trial(n, TOOL_ERRORS, failed_calls=met(e)) for n, e in ("ax", "bx", "cy")]
    assert cases_of(*gave_up) == ["ab", "c"]
    assert group_trials(gave_up, "fail")[0].summary == "The tool read failed: x"


@pytest.mark.parametrize(
    ("kind", "has_recovered"), [("files", True), ("toolBehavior", False), ("not-contains", False)]
)
def test_only_an_assertion_on_the_outcome_shows_that_the_agent_recovered(kind, has_recovered):
    passed = AssertionResult(name="a", type=kind, passed=True, score=1, reason="")
    result = trial("a", TOOL_ERRORS, failed_calls=met("x"), assertions=[passed])
    assert ("recovered" in group_trials([result], "fail")[0].summary) == has_recovered


def test_a_summary_is_never_only_blanks():
    not_json = Problem(cause="is-json", text="it is not JSON")
    results = [trial(name, not_json, output=f"```json {name}```", steps=2) for name in "abc"]
    assert [g.summary for g in group_trials(results, "fail")] == ["is-json failed: it is not JSON"]


def test_the_offered_line_keeps_what_the_case_allows_already():
    config = json.dumps({"allowToolErrors": "mcp__*"})
    health = AssertionResult(
        name="h", type="executionHealth", passed=False, score=0, reason="", value=config
    )
    result = trial("a", TOOL_ERRORS, failed_calls=met("x", worked_later=True), assertions=[health])
    (group,) = group_trials([result], "fail")
    assert group.allow == '- {type: executionHealth, config: {allowToolErrors: ["mcp__*", read]}}'


def test_reviewed_trials_are_grouped_by_the_reviewers_reason_alone():
    reasons = {"a": "It is rude.", "b": "It is rude.", "c": "It made up a source."}
    results = [
        trial(name, Problem(cause="review", text=why), failed_calls=met("x"))
        for name, why in reasons.items()
    ]
    assert cases_of(*results) == ["ab", "c"]


def test_a_judges_reason_splits_a_rubric_only_where_it_recurs():
    reasons = ["It is rude.", "It is rude.", "No source is given.", "Far too long, sadly."]
    judged = [Problem(cause="llm-rubric", text=reason) for reason in reasons]
    assert cases_of(*map(trial, "abcd", judged)) == ["ab", "cd"]


def test_errors_are_grouped_by_their_code_and_by_a_message_that_recurs():
    texts = ["it said: Hm.", "it said: I cannot tell.", "it gave HTTP 500", "it gave HTTP 500"]
    problems = [Problem(cause="judge", text=text) for text in [*texts, texts[-1]]]
    problems.append(Problem(cause="AUTH", text=texts[-1]))
    results = [trial(n, p, status="error") for n, p in zip("abcdef", problems, strict=True)]
    assert cases_of(*results, status="error") == ["ab", "cde", "f"]


def test_a_group_spans_the_candidates_and_counts_each():
    (group,) = group_trials([trial("a", WRONG, candidate=c) for c in ("old", "new")], "fail")
    assert (group.cases, group.trials, group.candidates) == (["a"], 2, {"old": 1, "new": 1})


def test_each_trial_is_in_one_group_whatever_its_texts_and_their_order():
    rng = random.Random(1)
    pieces = ["'", '"', "\n", " ", "Error: ", "a", "b/c", "7", "…", ")", "I can't", "\0"]
    causes = ["threshold", "contains", "dsh.command.junit", "dsh.tool.tree.arguments.x.0", ""]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(9)))

    results = [
        trial(str(n), Problem(cause=rng.choice(causes), text=text()), output=text(), steps=n % 3)
        for n in range(300)
    ]
    groups, backwards = (group_trials(each, "fail") for each in (results, results[::-1]))
    assert sorted(key for g in groups for key in g.members) == sorted(r.key for r in results)
    assert len({group.id for group in groups}) == len(groups)
    assert {g.id: set(g.members) for g in groups} == {g.id: set(g.members) for g in backwards}


def test_the_failures_of_released_runs_are_grouped():
    results = [r for file in RELEASED for r in RunFolder.open(file.parent).results()]
    failed = sum(result.status == "fail" for result in results)
    assert sum(group.trials for group in group_trials(results, "fail")) == failed > 0


def test_one_missing_file_is_one_group_whichever_tool_looked_for_it():
    errors = [
        'cannot read "/work/data/a.csv": not found',
        "awk: cannot open data/a.csv (No such file or directory)",
        "FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'",
    ]
    results = [trial(n, WRONG, failed_calls=ran(e)) for n, e in zip("abc", errors, strict=True)]
    assert cases_of(*results, trial("d", WRONG, failed_calls=ran("killed"))) == ["abc", "d"]


def test_an_error_is_the_same_without_the_name_of_its_exception():
    errors = ["ValueError: Expecting a name in quotes", "Expecting a name in quotes", "it is full"]
    assert cases_of(*map(trial, "abc", map(printed, errors))) == ["ab", "c"]


def test_the_same_last_question_is_one_group_whatever_comes_before_it():
    tasks = ["delete it", "rename the draft", "purge old logs", "set the counter of visits to zero"]
    results = [
        trial(name, WRONG, output=f"Before I {task}, could you confirm that you want it?", steps=1)
        for name, task in zip("abcd", tasks, strict=True)
    ]
    assert cases_of(*results, trial("p", output="Yes.", steps=1)) == ["abcd"]


def summaries(*results):
    return {"".join(g.cases): g.summary for g in group_trials(results, "fail")}


def quoted(case_id, source, *problems):
    result = f'{{"fee": {ord(case_id[0])}, "source": "{source}"}}'
    return trial(case_id, *problems, call_excerpts=f"quote {case_id}", result_excerpts=result)


def test_text_that_only_failures_met_joins_them_whichever_assertions_failed():
    problems = [WRONG, WRONG, on_files("exists.fee.txt"), Problem(cause="threshold", text="low")]
    stale = [quoted(name, "stale cache", p) for name, p in zip("abcd", problems, strict=True)]
    live = [quoted(name, "live") for name in "pqrst"]
    assert summaries(*stale, quoted("e", "live", WRONG), *live) == {
        "abcd": "The answer lacks the expected text, among other failures. The tools' results "
        'contain “source": "stale cache” (seen in 0 of 5 passing cases)',
        "e": "The answer lacks the expected text",
    }


def test_what_passing_trials_do_too_explains_nothing():
    results = [quoted(name, "cache", WRONG) for name in "abcd"]
    passes = [quoted(name, "cache") for name in "pqr"]
    assert summaries(*results, *passes) == {
        "abcd": "The answer lacks the expected text (the causes may differ)"
    }


def test_one_failed_assertion_is_split_by_what_the_agent_did():
    calls = {"abc": "skill leave", "def": "bash git add -A"}
    results = [trial(n, WRONG, call_excerpts=call) for names, call in calls.items() for n in names]
    passes = [trial(name, call_excerpts="skill payroll\nbash git add notes") for name in "pqrs"]
    assert cases_of(*results, *passes) == ["abc", "def"]


def test_an_unwanted_change_is_named_by_what_the_paths_share():
    def changed(case_id, rule, path, change):
        return trial(case_id, on_files(rule, paths=[path]), changed_files={path: change})

    results = [
        *(changed(name, "unchanged.tests/**", f"tests/{name}.py", "modified") for name in "ab"),
        changed("c", "onlyChanged", "tests/c.js", "modified"),
        changed("d", "onlyChanged", "x.bak", "added"),
        changed("e", "absent.*.bak", "etc/y.bak", "added"),
    ]
    passes = [trial(name, changed_files={f"src/{name}.py": "modified"}) for name in "pqr"]
    assert summaries(*results, *passes) == {
        "abc": "The agent modified files in tests/",
        "de": "The agent added *.bak",
    }


def test_an_error_that_passes_meet_as_often_makes_no_group_in_a_large_run():
    stumbled = ran("no README", worked_later=True)
    results = [
        trial(str(n), *[WRONG] * (n % 2), failed_calls=stumbled * (n % 3 == 0)) for n in range(300)
    ]
    assert len(group_trials(results, "fail")) == 1


def test_the_output_of_a_command_that_worked_is_no_error():
    def lacks(output):
        return Problem(cause="dsh.command.outputContains", text=f"it lacks it; output:\n{output}")

    errors = {"ab": "fatal: the index is locked", "cd": "gpg cannot sign"}
    results = [
        trial(name, lacks(output), failed_calls=ran(error))
        for names, error in errors.items()
        for name, output in zip(names, ("old", "init"), strict=True)
    ]
    assert cases_of(*results, trial("p")) == ["ab", "cd"]


def test_a_misplaced_file_is_one_group_whichever_assertion_missed_it():
    gone, elsewhere = "out/r.csv: no such file in the workspace", {"r.csv": "added"}
    results = [
        trial("a", on_files("exists.out/r.csv"), changed_files=elsewhere),
        trial("b", on_files("equals.out/r.csv", gone), changed_files=elsewhere),
        trial("c", printed("cat: out/r.csv: No such file or directory"), changed_files=elsewhere),
        trial("d", on_files("exists.out/r.csv")),
    ]
    assert summaries(*results) == {
        "abc": "The agent wrote an expected file to another folder",
        "d": "An expected file is missing: out/r.csv",
    }


def test_the_repeats_of_one_case_are_no_evidence_of_a_common_cause():
    results = [quoted("a", "stale cache", WRONG).model_copy(update={"repeat": n}) for n in range(9)]
    passes = [quoted(name, "live") for name in "pqr"]
    assert cases_of(*results, quoted("b", "live", WRONG), *passes) == ["ab"]


def test_failures_beyond_the_sample_join_the_groups_that_it_shows():
    sources = ["stale cache", "empty feed", "live"]
    results = [quoted(f"{n % 3}-{n}", sources[n % 3], WRONG) for n in range(600)]
    passes = [quoted(f"p{n}", "live") for n in range(200)]
    groups = group_trials([*results, *passes], "fail")
    assert sorted({name[0] for name in group.cases}.pop() for group in groups) == [*"012"]
    assert [group.trials for group in groups] == [200] * 3


def test_many_wrong_answers_are_not_split_by_words_that_they_share_by_chance():
    rng = random.Random(2)
    words = ["".join(rng.choices("abcdefgh", k=5)) for _ in range(2000)]

    def text():
        return " ".join(rng.choices(words, k=30))

    results = [
        trial(str(n), *[WRONG] * (n % 2), output=text(), result_excerpts=text()) for n in range(400)
    ]
    assert len(group_trials(results, "fail")) == 1


def test_the_excerpts_have_the_first_and_last_calls_and_no_part_of_a_cut_word():
    long = "login " * 24 + "sk-" + "Ab1" * 20
    calls = [
        ToolCall(
            name="bash",
            arguments={"description": "Run", "command": command},
            result=ToolResult(text=f"[stderr]\n/slot/workspace/{n}.txt:\n  gone"),
        )
        for n, command in enumerate([long, *(f"step {n}" for n in range(1, 12))])
    ]
    trace = Trace(sessions=[Session(turns=[Turn(steps=[Step(calls=calls)])])])
    kept = [1, 2, 3, 4, 7, 8, 9, 10, 11]
    assert call_excerpts(trace, None).splitlines() == [
        f"bash {'login ' * 24}",
        *(f"bash step {n}" for n in kept),
    ]
    assert result_excerpts(trace, "/slot/workspace").splitlines() == [
        f"{n}.txt: gone" for n in [0, *kept]
    ]


def test_a_long_row_of_dots_after_a_missing_file_is_read_once():
    output = "no such file: a/b.txt " + "." * 1_000_000
    failed = trial("a", printed(output), changed_files={"b.txt": "added"})
    (group,) = group_trials([failed], "fail")
    assert group.summary == "The agent wrote an expected file to another folder"
