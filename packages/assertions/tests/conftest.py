import pytest

from dsh_assertions import Message, Session, Step, ToolCall, ToolResult, Trace, Turn


class Build:
    """Healthy traces, so that a test states only what it is about."""

    def call(self, name, arguments=None, **fields):
        fields.setdefault("result", ToolResult(text="ok", is_error=False))
        return ToolCall(name=name, arguments={} if arguments is None else arguments, **fields)

    def session(self, *calls, **fields):
        steps = [Step(calls=[self.call(c) if isinstance(c, str) else c]) for c in calls]
        turn = Turn(
            inputs=[Message(text="Go.")], steps=[*steps, Step(text="Done.")], outcome="completed"
        )
        return Session(**{"turns": [turn], **fields})

    def subagent(self, *calls, **fields):
        healthy = {"id": "child", "parent_id": "root", "status": "ok", "stop_reason": "completed"}
        return self.session(*calls, **{**healthy, **fields})

    def trace(self, *calls, subagents=(), tools=None, **fields):
        return Trace(sessions=[self.session(*calls, tools=tools), *subagents], **fields)


@pytest.fixture
def build():
    return Build()


@pytest.fixture
def outcomes():
    """Each rule's metric, with True, False or None."""

    def evaluate(check, trace, workspace=None):
        return {rule.metric: rule.passed for rule in check.evaluate(trace, workspace).rules}

    return evaluate
