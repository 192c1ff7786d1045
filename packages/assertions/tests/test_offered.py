import pytest

from dsh_assertions import ToolBehavior

OFFER = ["bash", "read", "lsp", "web_search", "webhook", "AskUser", "mcp__sync__sync_start"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Bash", "bash"),
        ("WebSearch", "web_search"),
        ("web-search", "web_search"),
        ("syncStart", "sync_start"),
        ("bsah", "bash"),
        ("red", "read"),
        ("reads", "read"),
        ("Web_*", "web_search"),
        ("ask_*", "AskUser"),
    ],
)
def test_a_near_miss_is_undecided_and_gives_the_right_name(build, written, meant):
    verdict = ToolBehavior(forbidden=[written]).evaluate(build.trace(tools=OFFER))
    (rule,) = verdict.undecided
    assert not verdict.passed
    assert rule.reason.endswith(f"the right name is {meant}")


@pytest.mark.parametrize("name", ["deploy", "ls", "read_*", "bash?"])
def test_another_tool_that_is_not_on_offer_only_warns(build, name):
    verdict = ToolBehavior(forbidden=[name]).evaluate(build.trace(tools=OFFER))
    (warning,) = verdict.warnings
    assert verdict.passed
    assert f"never offered a tool named {name}" in warning


def test_names_on_offer_anywhere_in_the_tree_draw_no_remark(build):
    trace = build.trace(tools=OFFER, subagents=[build.subagent(tools=["report"])])
    check = ToolBehavior(scope="tree", forbidden=["bash", "web_*", "sync_start", "report"])
    verdict = check.evaluate(trace)
    assert (verdict.passed, verdict.warnings) == (True, [])


@pytest.mark.parametrize(
    "config",
    [
        {"allowed": ["Bash"]},
        {"required": ["Bash"]},
        {"sequence": ["Bash"]},
        {"minimumCalls": {"Bash": 1}},
        {"maximumCalls": {"Bash": 1}},
        {"arguments": [{"name": "Bash", "matches": {"command": "rm"}}]},
        {"forbiddenArguments": [{"name": "Bash", "matches": {"command": "rm"}}]},
    ],
)
def test_the_names_of_every_rule_are_reviewed(build, config):
    verdict = ToolBehavior.model_validate(config).evaluate(build.trace(tools=OFFER))
    assert [rule.metric for rule in verdict.undecided] == ["dsh.tool.root.offered"]


def test_without_the_offer_a_call_still_reveals_a_misspelling(build):
    verdict = ToolBehavior(forbidden=["Bash"]).evaluate(build.trace("bash"))
    assert not verdict.passed
    assert "the agent called bash" in verdict.reason


def test_without_the_offer_a_similar_name_only_warns(build):
    verdict = ToolBehavior(forbidden=["set_user", "deploy"]).evaluate(build.trace("get_user"))
    (warning,) = verdict.warnings
    assert verdict.passed
    assert "the agent called get_user" in warning
