"""A stand-in for a hosted model, on loopback."""

import json

from tests.support.http_server import Answer, LoopbackServer


def _call_for(question, tools):
    """Calls the tool whose name starts with the question's first word, or else the first tool."""
    verb = str(question).lower().partition(" ")[0]
    functions = [tool["function"] for tool in tools]
    function = next((each for each in functions if each["name"].startswith(f"{verb}_")), functions[0])
    arguments = {"order_id": "A-17"}
    if "amount_usd" in function.get("parameters", {}).get("properties", {}):
        arguments["amount_usd"] = 80
    return {"name": function["name"], "arguments": json.dumps(arguments)}


class EchoModel(LoopbackServer):
    """It calls a tool that it is offered, and then repeats the result. With no tool, it repeats its prompt."""

    def answer(self, exchange):
        if exchange.path != "/v1/chat/completions":
            return Answer(404)
        request = json.loads(exchange.body)
        first, last = request["messages"][0], request["messages"][-1]
        message = {"role": "assistant", "content": (last if last["role"] == "tool" else first)["content"]}
        if request.get("tools") and last["role"] != "tool":
            call = _call_for(last["content"], request["tools"])
            message = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": call}]}
        body = {"id": "1", "object": "chat.completion", "created": 1, "model": request["model"]}
        body["choices"] = [{"index": 0, "finish_reason": "stop", "message": message}]
        return Answer(200, json.dumps(body).encode(), {"Content-Type": "application/json"})
