"""Gives examples/shop the keys that need the second format of bundles."""

from tests.support.shop import BUNDLE

BUNDLE_FILE, SERVING, TOOLS = (
    f"bundles/{BUNDLE}.yaml",
    "serving/support-serve-default.yaml",
    "tools/support-tools-v4.json",
)
SPARE_WEIGHTS, SPARE_IMAGE = "sha256:" + "5a" * 32, "registry.example.com/spare@sha256:" + "6b" * 32
LOOK = {
    "name": "look",
    "description": "Looks.",
    "side_effect": "read",
    "sandbox": {"egress": "none"},
    "parameters": {"type": "object", "properties": {"all": {"type": "boolean"}}},
}


def use_every_key(shop):
    shop.write(
        {
            "prompts/sort.md": "Sort the message.\n",
            "configs/app.yaml": {"retrieval": {"top_k": 4}},
            "models/spare.yaml": {
                "provider": "vllm",
                "name": "spare",
                "weightDigest": SPARE_WEIGHTS,
                "servingImage": SPARE_IMAGE,
            },
            "serving/short.yaml": {"spec": {"sampling": {"maxTokens": 5}, "callerMay": ["seed"]}},
            "serving/spare.yaml": {"spec": {"engine": {"toolCallParser": "mistral", "args": ["-tp", "2"]}}},
        }
    )
    shop.set_spec(
        SERVING,
        sampling={"reasoningEffort": "low"},
        parallelToolCalls=False,
        options={"vllm": {"min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False, "style": None}}},
        engine={"toolCallParser": "hermes", "args": ["--reasoning-parser", "qwen3"]},
        fallbacks=[{"model": "spare", "servingConfig": "spare"}],
    )
    guarded = [LOOK | {"approval": "always"}, LOOK | {"name": "list", "approval": {"when": {"required": ["all"]}}}]
    shop.update(TOOLS, cache=True, tools=[*shop.read(TOOLS)["tools"], *guarded])
    shop.set_spec(BUNDLE_FILE, config="app", prompts=[{"id": "sort", "servingConfig": "short", "tools": ["look"]}])
