"""Bundles written as the JSON of their members, in which any one value can be edited."""

import copy

import msgspec

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import DEFINITIONS
from catalogctl.model.member import Member

DIGEST, OTHER_DIGEST = (f"sha256:{digit * 64}" for digit in "12")
READ = {"name": "look", "description": "Look.", "side_effect": "read", "sandbox": {"egress": "none"}}
PAY = {
    "name": "pay",
    "description": "Pay.",
    "side_effect": "money",
    "sandbox": {"egress": "bank", "identity": "payer"},
    "schema": "@schema/payment",
    "roles": ["lead"],
    "requires_human_approval_above_usd": 50,
    "amount_argument": "usd",
}
SEARCH = READ | {"name": "search", "builtin": {"openai": {"type": "web_search"}}}
PAYMENT = {"type": "object", "properties": {"usd": {"type": "number"}, "tip": {"type": "number"}}}
# "@KIND/ID" is a reference.
WORLD = {
    "bundle": {
        "product": "shop",
        "prompt": "@prompt/main",
        "toolset": "@toolset/tools",
        "servingConfig": "@serving/serve",
        "agents": ["@agent/desk"],
        "weightDigest": DIGEST,
        "servingImage": f"vllm@{DIGEST}",
    },
    "prompt/main": {
        "messages": [{"role": "system", "content": "Be brief in {{ locale }}."}],
        "variables": {"locale": {"type": "string"}},
    },
    "prompt/chat": {"messages": [{"role": "system", "content": "{{ messages }}"}], "syntax": "chat-template"},
    "toolset/tools": {"tools": [READ, PAY], "allowlist": {"product": "shop", "roles": ["clerk", "lead"]}},
    "schema/payment": {"schema": PAYMENT},
    "schema/answer": {"schema": {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}}},
    "guardrail/pii": {"config": {"block": ["email", "card"], "enabled": True}},
    "serving/serve": {
        "sampling": {"temperature": 0.2},
        "structuredOutput": "@schema/answer",
        "guardrails": "@guardrail/pii",
        "chatTemplate": "@prompt/chat",
        "engine": {"dtype": "auto"},
    },
    "model/fast": {"provider": "openai", "name": "small"},
    "skill/fix": {
        "name": "fix",
        "description": "Fix.",
        "instructions": "Ask first.",
        "tools": ["look"],
        "resources": {"notes.md": {"text": "One."}, "logo.png": {"data": "AAAA"}},
        "header": {"allowed-tools": "Read Bash(git add:*)"},
    },
    "agent/desk": {"prompt": "@prompt/main", "model": "@model/fast", "skills": ["@skill/fix"], "tools": ["look"]},
}
CALL = {"id": "c1", "name": "look", "arguments": {"order": "A-1"}}
# This has every key of the second format, in every place where it can stand.
WHOLE = WORLD | {
    "bundle": WORLD["bundle"]
    | {
        "prompts": ["@prompt/sort"],
        "promptSettings": {"sort": {"servingConfig": "@serving/small", "model": "@model/fast", "tools": ["look"]}},
        "config": "@config/app",
    },
    "prompt/sort": {
        "messages": [
            {"role": "system", "content": "Sort.", "cache": True},
            {"role": "assistant", "content": "", "toolCalls": [CALL]},
            {"role": "tool", "content": "Found.", "toolCallId": "c1"},
        ]
    },
    "toolset/tools": {"tools": [READ | {"approval": {"when": {"required": ["a"]}}}, PAY, SEARCH], "cache": True},
    "serving/serve": WORLD["serving/serve"]
    | {"fallbacks": [{"model": "@model/fast", "servingConfig": "@serving/spare"}, {"model": "@model/slow"}]},
    "serving/small": {"sampling": {"maxTokens": 5, "reasoningEffort": "none"}, "parallelToolCalls": False},
    "serving/spare": {
        "options": {"openai": {"verbosity": "low", "brand_new": {"depth": 1}}},
        "engine": {"args": ["--seed", "1"]},
        "callerMay": ["seed"],
        "structuredOutput": "@schema/answer",
    },
    "serving/desk": {"stop": ["END"], "guardrails": "@guardrail/pii"},
    "model/slow": {"provider": "openai", "name": "large"},
    "config/app": {"value": {"retrieval": {"top_k": 5}}},
    "agent/desk": WORLD["agent/desk"] | {"servingConfig": "@serving/desk", "tools": ["search"]},
}
GONE = object()


def build(world):
    members = {}

    def linked(value):
        if isinstance(value, str) and value.startswith("@"):
            kind, id = value[1:].split("/")
            members[kind, id] = Member.of(id, msgspec.convert(linked(world[value[1:]]), DEFINITIONS[kind]))
            return msgspec.to_builtins(members[kind, id].link)
        if isinstance(value, dict):
            return {key: linked(item) for key, item in value.items()}
        return [linked(item) for item in value] if isinstance(value, list) else value

    return Bundle.of(msgspec.convert(linked(world["bundle"]), BundleSpec), lambda kind, link: members[kind, link.id])


def edited(place, value, world=WORLD):
    world = holder = copy.deepcopy(world)
    *steps, last = (int(step) if step.isdigit() else step for step in place.split())
    for step in steps:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    return world
