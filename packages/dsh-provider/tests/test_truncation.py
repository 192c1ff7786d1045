"""A prompt that an endpoint cuts in silence is found, and no other low count is taken for one."""

import json

import pytest

from dsh_assertions import Usage
from dsh_provider.dsh.faults import cut_fault
from dsh_provider.gateway import CutFinder, Exchange

SENTENCE = "The quick brown fox jumps over the lazy dog. "  # 10 tokens.
TOOLS = [{"type": "function", "function": {"name": "bash", "description": SENTENCE * 100}}]
PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "a+b/" * 9999}}]


def user(content):
    return {"role": "user", "content": content}


def step(result, **said):
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "1"}], **said}
    return [call, {"role": "tool", "tool_call_id": "1", "content": result}]


def cut_in(*requests, ollama=True, reports_cache=False):
    """Each request is the messages that it adds, and the count that comes back."""
    finder, messages = CutFinder(), []
    reply = json.dumps({"system_fingerprint": "fp_ollama" if ollama else "other"}).encode()
    for added, count in requests:
        messages = messages + added
        finder.read(
            Exchange(
                request={"messages": messages, "tools": TOOLS},
                usage=count and Usage(input=count, output=1),
                reply=bytearray(reply),
                reports_cache=reports_cache,
            )
        )
    return finder.cut


START = ([user("Go.")], 1100)


@pytest.mark.parametrize("ollama", [True, False], ids=["named", "behind a proxy"])
@pytest.mark.parametrize(
    "requests",
    [
        [([user(SENTENCE * 400)], 4096)],
        [([user(SENTENCE * 400)], 2050)],
        [([user(SENTENCE * 305)], 4096), (step("It is done."), 4096)],
        [START, (step(SENTENCE * 350), 4096)],
    ],
)
def test_a_prompt_that_is_cut_to_the_window_is_found(requests, ollama):
    assert cut_in(*requests, ollama=ollama).counted == requests[-1][1]


@pytest.mark.parametrize(
    "requests",
    [
        [([user(SENTENCE * 900), user("Context.")], 1100)],
        [START, (step(SENTENCE * 200), 3120), (step(SENTENCE * 150), 2620)],
        [START, (step(SENTENCE * 450), 5000), (step("It is done."), 4000)],
    ],
)
def test_messages_that_ollama_drops_are_found(requests):
    assert cut_in(*requests).counted == requests[-1][1]


@pytest.mark.parametrize("ollama", [True, False])
@pytest.mark.parametrize(
    "requests",
    [
        pytest.param([START, (step(SENTENCE * 290), 4096)], id="as large as a window by chance"),
        pytest.param([([user(SENTENCE * 900)], 7000)], id="a tokenizer with long tokens"),
        pytest.param([([user(SENTENCE * 900)], None)], id="no counts"),
        pytest.param([([user(PICTURE)], 2048), ([user("And?")], 1200)], id="a picture is dropped"),
        pytest.param([START, (step("It is done."), 150)], id="tools only after a user's message"),
        pytest.param(
            [START, (step("a", reasoning=SENTENCE * 300), 4200), (step("b"), 1200)],
            id="thinking is dropped",
        ),
        pytest.param(
            [START, (step("a", content=f"<think>{SENTENCE * 900}</think>"), 2048)],
            id="thinking in the text is never read",
        ),
        *(
            pytest.param([START, (step("a"), 1130), (step(odd * 40_000), 4096)], id=f"odd {odd!r}")
            for odd in (" ", "\n", "=", "a", "/*", "─", "\u200b")
        ),
        pytest.param(
            [START, (step("a"), 1130), (step("<|reserved_special_token_5|>" * 900), 2050)],
            id="special tokens",
        ),
    ],
)
def test_a_low_count_with_another_cause_is_no_cut(requests, ollama):
    assert cut_in(*requests, ollama=ollama) is None


def test_other_endpoints_may_leave_their_cache_out_of_the_count():
    later = [(step(SENTENCE * 400), 4096), (step("It is done."), 20)]
    assert cut_in(([user(SENTENCE * 500)], 6100), *later, ollama=False) is None
    assert cut_in(([user(SENTENCE * 400)], 4096), ollama=False, reports_cache=True) is None


def test_a_cut_is_an_error_unless_the_agent_may_have_outgrown_the_declared_window():
    flooded = cut_in(START, (step(SENTENCE * 350), 4096))
    assert cut_fault(flooded, 32_768).code == "WINDOW_TOO_SMALL"
    assert cut_fault(flooded, 4096) is None
    assert cut_fault(cut_in(([user(SENTENCE * 400)], 4096)), 4096).code == "WINDOW_TOO_SMALL"


@pytest.mark.parametrize("window", [None, 262_144], ids=["none", "DSH's default"])
def test_without_a_declared_window_only_a_tiny_server_makes_a_later_cut_an_error(window):
    assert cut_fault(cut_in(START, (step(SENTENCE * 3500), 32_768)), window) is None
    tiny = cut_in(START, (step(SENTENCE * 200), 3120), (step(SENTENCE * 150), 4096))
    assert cut_fault(tiny, window).code == "WINDOW_TOO_SMALL"
    assert cut_fault(cut_in(([user(SENTENCE * 4000)], 32_768)), window).code == "WINDOW_TOO_SMALL"
