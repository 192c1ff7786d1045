import re

import pytest
import yaml

from dsh_assertions.trace import Session, Step, ToolCall, ToolResult, Trace, Turn
from dsh_evals.rehearsal.transcribe import as_reference


@pytest.mark.parametrize("position", range(3))
def test_an_id_is_captured_wherever_it_stands_in_a_list(position):
    then, now = ([f"job-{digit * 16}" for digit in digits] for digits in ("123", "456"))
    calls = [
        ToolCall(name="status", result=ToolResult(text="\n".join(then))),
        ToolCall(name="stop", arguments={"job": then[position]}),
    ]
    turn = Turn(steps=[Step(calls=[call]) for call in calls])

    written = yaml.safe_load(as_reference(Trace(sessions=[Session(turns=[turn])]), None))

    status, stop = (reply["calls"][0] for reply in written["reference"])
    found = re.search(status["capture"]["id1"], "\n".join(now))
    assert stop["arguments"] == {"job": "{{ id1 }}"}
    assert found[found.lastindex or 0] == now[position]
