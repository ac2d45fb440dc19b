"""The calls whose results tests/golden/requests-v1.json records. It imports nothing, so earlier code can run it too."""

import hashlib
import json

PROVIDERS = ("openai", "openai-responses", "anthropic", "vllm", "gemini", "bedrock")
_USER, _ANSWER = {"role": "user", "content": "Where is it?"}, {"role": "assistant", "content": "Which order?"}
_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
_CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
CONVERSATIONS = {
    "none": [],
    "text": [{"role": "system", "content": "Be kind."}, _USER, _ANSWER, _USER, _USER],
    "image": [{"role": "user", "content": [{"type": "text", "text": "This one"}, _IMAGE]}],
    "tools": [
        _USER,
        {"role": "assistant", "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "x"},
    ],
}


def fingerprint(body):
    """Returns a hash that changes with the order of the keys too."""
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:12]


def without_bedrocks_strict(body):
    for tool in body.get("toolConfig", {}).get("tools", ()):
        del tool["toolSpec"]["strict"]
    return body
