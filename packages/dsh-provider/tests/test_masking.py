import base64
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_assertions import (
    Command,
    CommandOutcome,
    ExecutionHealth,
    Message,
    ModelError,
    Session,
    Step,
    ToolBehavior,
    ToolCall,
    ToolResult,
    Trace,
    Turn,
)
from dsh_assertions.peeking import check_peeking
from dsh_assertions.trace import MASK
from dsh_provider import Attempt
from dsh_provider.attempt import HookRun
from dsh_provider.files.changes import record_changes
from dsh_provider.files.snapshot import Snapshot
from dsh_provider.files.tree import walk
from dsh_provider.redaction import redact
from dsh_provider.secrets.masking import Masker, zero_out_secrets
from dsh_provider.spec.candidate import EvalData

KEY = "gw-7Qp2Lx9Zr4Tn8Vb1Kc6Hd3"
QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=60)
# Long enough to say something about the key, wherever it was cut.
PIECES = [KEY[start : start + 8] for start in range(len(KEY) - 7)]
# Paddings that put the key across each place where a text is cut.
PADDING = st.sampled_from([0, 130, 150, 990, 1010, 8180]).flatmap(
    lambda size: st.integers(size, size + 12).map(lambda length: "." * length)
)


class Prints:
    def __init__(self, output):
        self.output = output

    def run(self, request):
        return CommandOutcome(1, self.output)


def trace_of(arguments, text="", answer="Done."):
    call = ToolCall(name="login", arguments=arguments, result=ToolResult(text=text, is_error=True))
    error = ModelError(code="AUTH", message=text)
    steps = [Step(calls=[call], failed_attempts=[error]), Step(text=answer)]
    turn = Turn(inputs=[Message(text=text)], steps=steps, outcome="error", error=error)
    return Trace(sessions=[Session(turns=[turn], hooks=[text])])


def changes_holding(text, masker):
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old"), Path(folder, "new")
        for root in (old, new):
            root.mkdir()
            (root / "edited").write_text(f"{root.name} {text}")
        (old / "deleted").write_text(text)
        (new / "binary").write_bytes(b"\0" + text.encode())
        (new / KEY).symlink_to(KEY)
        before, after = Snapshot(dict(walk(old)), old), dict(walk(new))
        return record_changes(new, before.differences(new, after), before, after, masker)


@QUICK
@given(PADDING, PADDING)
def test_no_piece_of_a_configured_key_survives_in_an_attempt(before, after):
    text, masker = before + KEY + after, Masker([KEY])
    trace = trace_of({"a": [text], KEY: "/project/.env"}, text, answer=text)
    checks = [ExecutionHealth(), ToolBehavior(forbidden=["login"]), Command(run="x")]
    attempt = Attempt(
        trace=trace,
        error=ModelError(code="AUTH", message=text),
        verdicts=[check.evaluate(trace, Prints(text)) for check in checks],
        guards=[
            check_peeking(trace, [Path("/project/.env")], Path("/workspace"), jailed=False).rules[0]
        ],
        changes=changes_holding(text, masker),
        hooks=[HookRun(name="setup", exit_code=0, output=text)],
        warnings=[text],
        retried=text,
        raw_events=[{"payload": {KEY: [text]}}],
    )
    kept = redact(attempt, checks, masker, EvalData())
    binaries = [base64.b64decode(entry.base64 or "") for entry in kept.changes.entries]
    stored = kept.model_dump_json() + str(binaries)
    assert [piece for piece in PIECES if piece in stored] == []


SECRETS = st.sampled_from([KEY, "hunter2", "sk-" + "a1" * 12, "password=hunter2", "x" * 2000, 7])
ARGUMENTS = st.dictionaries(st.sampled_from(["password", "user", "apiKey"]), SECRETS, max_size=3)


@QUICK
@given(ARGUMENTS, ARGUMENTS)
def test_masking_never_changes_a_verdict(made, wanted):
    trace, patterns = trace_of(made), [{"name": "login", "contains": wanted}]
    checks = [ToolBehavior(arguments=patterns), ToolBehavior(forbidden_arguments=patterns)]
    attempt = Attempt(trace=trace, verdicts=[check.evaluate(trace) for check in checks])
    kept = redact(attempt, checks, Masker([KEY]), EvalData(max_string_length=10))
    for check, whole, stored in zip(checks, attempt.verdicts, kept.verdicts, strict=True):
        assert stored.metrics == whole.metrics
        again = check.evaluate(kept.trace)
        assert again.undecided or again.passed == whole.passed


def test_the_answer_keeps_everything_but_a_configured_key():
    trace = trace_of({}, answer=f"password=hunter2 and {KEY}")
    answer = redact(Attempt(trace=trace), [], Masker([KEY]), EvalData()).answer
    assert answer == "password=hunter2 and 00-" + "0" * 22


def test_secret_paths_are_masked_in_the_reason_of_a_guard_too():
    trace = trace_of({"card": {"pin": "4711"}, "file": "/project/.env"})
    attempt = Attempt(
        trace=trace,
        guards=[check_peeking(trace, [Path("/project/.env")], Path("/w"), jailed=False).rules[0]],
    )
    kept = redact(attempt, [], Masker([], paths=["card.pin"]), EvalData())
    assert kept.trace.calls()[0].masked
    assert "4711" not in kept.model_dump_json()


def test_arguments_are_masked_by_name():
    arguments = {"db": {"Password": 1234, "max_tokens": 5}, "pin": "1", "token": "", "secret": True}
    masked = arguments | {"db": {"Password": MASK, "max_tokens": 5}, "pin": MASK}
    assert Masker([], names=["PIN"]).arguments(arguments) == masked


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("export DB_PASSWORD=%s", "hunter2"),
        ("DB_PASSWORD=%s", "mysecret"),
        ("password = %s", "swordfish"),
        ("password: %s", "correct_horse"),
        ('{"api_key": "%s"}', "two words"),
        ('token = "%s"', "next_token"),
        ("Authorization: Bearer %s", "abcdefgh123"),
        ("sent Bearer %s", "abcdefgh123"),
        ("authorization: Basic %s", "YWRtaW46aHVudGVy"),
        ("postgres://app:%s@db/main", "s3cret"),
        ("found %s here", "sk-" + "a1" * 12),
        ("found %s here", "ghp_" + "a1" * 12),
        ("%s", "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----"),
    ],
)
def test_other_secrets_are_masked_by_name_or_shape(text, secret):
    assert Masker([]).text(text % secret) == text % MASK


@pytest.mark.parametrize(
    "code",
    [
        "self.token = token",
        "token = next_item",
        "token = lexer.peek",
        "token = tokens[0]",
        "token = read_token(stream)",
        "connect(password=password, api_key=args.api_key)",
        "def parse(token: Token, secret: str, cookie: bytes = None): ...",
        "password: Optional[str] = None",
        'if token == "(":',
        "const secret = process.env.SECRET;",
        "PASSWORD=${DB_PASSWORD}",
        "max_tokens=4096",
        "pip install scikit-learn-extra-long-name task-runner-for-everyone",
        "http://localhost:8000/users/a@b",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert Masker([KEY]).text(code) == code


def test_large_repetitive_input_does_not_stall_the_patterns():
    program = """
from dsh_provider.secrets.masking import Masker
units = ["a", " ", "token=", "token = a_", "token='", "://a:", "eyJaaaaaaaa.", "sk-", "Bearer ",
         "-----BEGIN PRIVATE KEY-----", "authorization: ", "\\u2026"]
for unit in units:
    Masker(["k1" * 20]).text(unit * (200_000 // len(unit)))
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        ("postgres://admin:hunter@db", "postgres://admin:000000@db"),
        ("Bearer abcDEF123456 it is", "Bearer 000000000000 it is"),
        ('{"password": "Tr0ub4dor!"}', '{"password": "000000000!"}'),
        (f"token=ghp_{'a1' * 10}", f"token=ghp_{'00' * 10}"),
        ("token=sk-00000000", "token=sk-00000000"),
        ("Password: must be long. Use Bearer authentication.",) * 2,
    ],
)
def test_a_secret_that_an_imported_agent_repeats_becomes_a_stand_in(said, stored):
    assert zero_out_secrets(said, Masker([])) == stored
