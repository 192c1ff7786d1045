"""Chat transcripts as other programs log them."""

import json


def user(text):
    return {"role": "user", "content": text}


def says(text, **more):
    return {"role": "assistant", "content": text, **more}


def calls(name, result="ok", /, **arguments):
    """An OpenAI call, and its result."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    asked = says(None, tool_calls=[{"id": "c1", "type": "function", "function": function}])
    return [asked, {"role": "tool", "tool_call_id": "c1", "content": result}]


def dialogue(own_id, *messages):
    return {"id": own_id, "messages": list(messages or [user("Hi."), says("Hello.")])}


def jsonl(*records):
    """A text stands as it is."""
    return "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records).encode()
