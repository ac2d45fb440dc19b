"""Messages in OpenAI's chat format."""


def user(content="Hello"):
    return {"role": "user", "content": content}


def call(id="c1", name="look_up", arguments='{"id": "京都"}'):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calls(*made, content=None):
    return {"role": "assistant", "content": content, "tool_calls": list(made)}


def result(id="c1", content="late"):
    return {"role": "tool", "tool_call_id": id, "content": content}
