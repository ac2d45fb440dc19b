"""A catalog whose prompts, agent and fallbacks each have their own settings."""

import json

from tests.request.bundles import closed

# A chat template that refuses a second system message.
ONE_SYSTEM = """{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}
{% if m.role == 'system' and not loop.first %}
{{ raise_exception('System message must be at the beginning.') }}
{% endif %}{% endfor %}"""


LOOK_UP = """\
  - name: look_up
    description: Looks it up.
    side_effect: read
    sandbox: {egress: none}
    parameters: {type: object, properties: {}}
"""
SEARCH = """\
  - name: search
    description: Searches the web.
    side_effect: read
    sandbox: {egress: internet}
    builtin:
      openai-responses: {type: web_search}
      anthropic: {type: web_search_20250305, name: web_search}
"""
MAIN = """\
spec:
  sampling: {reasoningEffort: high, maxTokens: 4096}
  structuredOutput: answer
  options:
    openai-responses: {text: {verbosity: low}}
  fallbacks:
    - {model: claude, servingConfig: thinking}
    - {model: spare}
"""
FILES = {
    "catalog.yaml": "{}",
    "prompts/main.md": "Be brief.",
    "prompts/classify.md": "Name the topic.",
    "schemas/answer.yaml": json.dumps(closed(a={"type": "string"})),
    "configs/retrieval.yaml": "{top_k: 8, indexes: [help]}",
    "models/gpt.yaml": "{provider: openai-responses, name: gpt-5.6-sol}",
    "models/spare.yaml": "{provider: openai-responses, name: gpt-5.5}",
    "models/small.yaml": "{provider: openai, name: gpt-4.1-nano}",
    "models/claude.yaml": "{provider: anthropic, name: claude-opus-5-5}",
    "tools/t.yaml": "tools:\n" + LOOK_UP + SEARCH,
    "serving/main.yaml": MAIN,
    "serving/short.yaml": "spec:\n  sampling: {maxTokens: 20}",
    "serving/thinking.yaml": "spec: {sampling: {maxTokens: 8000}, options: {anthropic: {thinking: {type: adaptive}}}}",
    "agents/desk.yaml": "{prompt: classify, model: claude, servingConfig: thinking, tools: [search]}",
    "bundles/b.yaml": """\
spec:
  prompt: main
  model: gpt
  toolset: t
  servingConfig: main
  config: retrieval
  agents: [desk]
  prompts:
    - {id: classify, model: small, servingConfig: short, tools: []}
""",
}
