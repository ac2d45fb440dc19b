"""A catalog that uses every key by which a release holds the whole request."""

EXAMPLES = """\
messages:
  - {role: system, content: Sort it., cache: true}
  - {role: user, content: Where is 7?}
  - role: assistant
    tool_calls: [{id: c1, type: function, function: {name: find, arguments: '{"id": 7}'}}]
  - {role: tool, tool_call_id: c1, content: In Oslo.}
  - {role: assistant, content: It is in Oslo.}
"""
TOOLS = """\
cache: true
tools:
  - {name: search, builtin: {openai-responses: {type: web_search}}}
  - name: find
    schema: order
    side_effect: read
    sandbox: {egress: none}
    approval: {when: {properties: {id: {minimum: 100}}}}
"""
SERVING = """\
spec:
  sampling: {reasoningEffort: low}
  parallelToolCalls: false
  options: {openai-responses: {text: {verbosity: low}}}
  engine: {args: [--max-num-seqs, 64]}
  callerMay: [user, metadata]
  fallbacks: [{model: claude, servingConfig: short}, {model: small}]
"""
BUNDLE = """\
spec:
  prompt: p
  model: m
  toolset: t
  servingConfig: s
  config: app
  agents: [desk]
  prompts: [{id: sort, servingConfig: short, model: small, tools: [find]}, {id: title, tools: []}]
"""
ORDER = '{"description": "Finds an order.", "type": "object", "properties": {"id": {"type": "integer"}}}'
FILES = {
    "catalog.yaml": "",
    "prompts/p.md": "---\ncache: true\n---\nBe kind.",
    "prompts/sort.yaml": EXAMPLES,
    "prompts/title.md": "Give a title.",
    "models/m.yaml": "{provider: openai-responses, name: gpt-5}",
    "models/small.yaml": "{provider: openai-responses, name: gpt-5-mini}",
    "models/claude.yaml": "{provider: anthropic, name: claude}",
    "schemas/order.json": ORDER,
    "tools/t.yaml": TOOLS,
    "serving/s.yaml": SERVING,
    "serving/short.yaml": "spec: {sampling: {maxTokens: 50}}",
    "configs/app.yaml": "retrieval: {top_k: 4}\n",
    "agents/desk.yaml": "{prompt: title, servingConfig: short, tools: [search]}",
    "bundles/b.yaml": BUNDLE,
}
