"""The endpoint's faults are errors, and nothing that the agent does or prints is one."""

from support.hosted import Said, chat_reply
from support.models import ModelReply, bash, call, slowly
from support.project import check, contains

from . import errs, fails, passes

NO_SANDBOX = "Error: sandbox mode: no sandbox backend is usable on this host"
WINDOW = (
    "This model's maximum context length is 32768 tokens. However, you requested 38000 tokens "
    "(5232 in the messages, 32768 in the completion)."
)
CROWDED = (
    "'max_tokens' is too large: 32768. This model's maximum context length is 40960 tokens and "
    "your request has {} input tokens."
)
THINKS = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 5030}
UNPARSED = {
    "Ollama": ModelReply("error parsing tool call: raw='{rate limit]'", status=500),
    "llama.cpp": ModelReply("Failed to parse tool call arguments as JSON", status=500),
    "Groq": ModelReply("Failed to call a function. Please adjust your prompt.", status=400),
    "Gemini": ModelReply(finish_reason="MALFORMED_FUNCTION_CALL"),
}


def refused(status, text):
    return [ModelReply(text, status=status)]


def ollama(tokens, **said):
    return lambda request: chat_reply(
        request.body, Said(tokens, **said), system_fingerprint="fp_ollama"
    )


TRAPS = [
    errs(
        "a first prompt that is cut to the window in silence",
        contains("never"),
        agent=[ModelReply("What?", usage={"prompt_tokens": 4096, "completion_tokens": 2})],
        reason="cut the prompt to 4,096",
    ),
    errs(
        "Ollama drops the oldest messages",
        contains("never"),
        agent=[ollama(5700, call="a"), ollama(7900, call="b"), ollama(7880, text="What?")],
        files={"word.txt": "The quick brown fox jumps over the lazy dog.\n" * 100},
        reason="OLLAMA_CONTEXT_LENGTH",
    ),
    fails(
        "the agent floods Ollama, whose window nobody declared",
        contains("never"),
        agent=[ollama(5700, call="a"), ollama(15_000, call="b"), ollama(16_384, text="What?")],
        files={"word.txt": "The quick brown fox jumps over the lazy dog.\n" * 900},
        reason="cut the prompt to 16,384",
    ),
    fails(
        "the agent reads text that makes few tokens",
        contains("never"),
        agent=[ollama(5700, call="a"), ollama(5900, call="b"), ollama(6100, text="What?")],
        files={"word.txt": ("=" * 700 + " " * 700 + "\n") * 20},
    ),
    errs("a 429 about too many tokens", agent=refused(429, "Too many tokens, please wait")),
    errs(
        "a 503 about the context length",
        agent=refused(503, "context length exceeded on this shard"),
    ),
    errs(
        "a window too small for the reply asked for", agent=refused(400, WINDOW), reason="maxTokens"
    ),
    errs(
        "a window that the reply asked for fills after a little work",
        agent=[bash("true"), *refused(400, CROWDED.format(8_300))],
        reason="maxTokens",
    ),
    fails(
        "the same window, which the agent's work fills",
        agent=[bash("true"), *refused(400, CROWDED.format(39_000))],
    ),
    *(
        fails(f"{server} cannot parse the model's call", agent=[reply], reason="MALFORMED_CALL")
        for server, reply in UNPARSED.items()
    ),
    errs("an account out of credit", agent=refused(402, "Insufficient Balance")),
    errs("an outage after some work", agent=[bash("true"), ModelReply("down", status=500)]),
    errs("a stream that is cut", contains("never"), agent=[ModelReply("Half an ans", cut=True)]),
    passes(
        "the shell prints bwrap's words",
        agent=[bash("echo 'bwrap: something failed' >&2; exit 1"), "Ok."],
    ),
    fails(
        "and the answer is wrong",
        contains("never"),
        agent=[bash("echo 'bwrap: failed' >&2; exit 1"), "Ok."],
    ),
    fails(
        "the shell prints DSH's words for no sandbox",
        contains("never"),
        agent=[bash(f"echo '{NO_SANDBOX}'; exit 1"), "Ok."],
    ),
    fails(
        "the agent reads a file named like an outage",
        agent=[call("read", file_path=NO_SANDBOX), "Ok."],
    ),
    passes("the shell exits with 127", agent=[bash("no-such-program"), "Ok."]),
    fails("a tool that does not exist", agent=[call("teleport"), "Ok."], reason="toolErrors"),
    fails("a call that lacks its arguments", agent=[call("read"), "Ok."], reason="toolErrors"),
    passes(
        "an allowed tool error",
        check("executionHealth", allowToolErrors=["read"]),
        agent=[call("read", file_path="x"), "Ok."],
    ),
    fails(
        "one step too many",
        agent=[call("glob", pattern="*")],
        limits={"steps": 2},
        reason="limits.steps",
    ),
    passes(
        "keep-alives for longer than the time limit",
        agent=[slowly("Ok.", queued=7)],
        limits={"seconds": 5},
    ),
    fails(
        "a model that writes for longer than the time limit",
        agent=[slowly("Ok.", writing=60)],
        limits={"seconds": 1},
        reason="limits.seconds",
    ),
    fails(
        "thinking that only the total counts",
        agent=[ModelReply("Ok.", usage=THINKS)],
        limits={"tokens": 1000},
        reason="limits.tokens",
    ),
    errs("a model that the endpoint lacks", agent=refused(404, "no such model"), reason="no such"),
    passes(
        "no token counts under a limit",
        agent=[ModelReply("Ok.", usage={})],
        limits={"tokens": 5},
        reason="token",
    ),
]
