"""A model of what an agent did, and checks over it."""

from .check import Check, Rule, Verdict
from .command import Command
from .counts import RootMetrics
from .files import Files
from .formats import from_anthropic, from_atif, from_openai, to_atif
from .health import ExecutionHealth, SubagentAllowance
from .integrity import peeked
from .registry import CHECKS
from .testing import assert_trace
from .tools import CallPattern, ToolBehavior
from .trace import Message, ModelError, Session, Step, ToolCall, ToolResult, Trace, Turn, Usage
from .workspace import CommandOutcome, UnknownError, Workspace

__all__ = [
    "CHECKS",
    "CallPattern",
    "Check",
    "Command",
    "CommandOutcome",
    "ExecutionHealth",
    "Files",
    "Message",
    "ModelError",
    "RootMetrics",
    "Rule",
    "Session",
    "Step",
    "SubagentAllowance",
    "ToolBehavior",
    "ToolCall",
    "ToolResult",
    "Trace",
    "Turn",
    "UnknownError",
    "Usage",
    "Verdict",
    "Workspace",
    "assert_trace",
    "from_anthropic",
    "from_atif",
    "from_openai",
    "peeked",
    "to_atif",
]
