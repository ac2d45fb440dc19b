import json

import pytest

SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "integer"}}, "required": ["z"]}
HEAD = {"name": "look", "description": "Looks."}
FUNCTION, MCP = HEAD | {"parameters": SCHEMA}, HEAD | {"inputSchema": SCHEMA}
RESPONSE = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}}
SHAPES = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "responses": {"model": "m", "tools": [{"type": "local_shell"}, {"type": "function", **FUNCTION}]},
    "legacy": {"functions": [FUNCTION], "temperature": 1},
    "anthropic": [{"type": "bash_20250124", "name": "bash"}, HEAD | {"input_schema": SCHEMA}],
    "mcp": MCP,
    "json-rpc": RESPONSE,
    "event-stream": f"event: message\ndata: {json.dumps(RESPONSE)}\n\n",
    "event-stream-with-cr": f"event: message\rdata: {json.dumps(RESPONSE)}\r\r",
    "json-lines": f"{json.dumps({'function': [FUNCTION]})}\n\n{json.dumps(FUNCTION)}\n",
    "gemini": {"tools": [{"computerUse": {}}, {"functionDeclarations": [FUNCTION]}]},
    "bedrock": {"toolConfig": {"tools": [{"toolSpec": HEAD | {"inputSchema": {"json": SCHEMA}}}]}},
    "schema-as-text": HEAD | {"parameters": json.dumps(SCHEMA)},
    "docker": [
        HEAD
        | {"arguments": [{"name": "z", "type": "string", "desc": ""}, {"name": "a", "type": "int", "optional": True}]}
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_tool(desk, shape):
    tools = desk.tools(SHAPES[shape])
    assert tools == {"look": FUNCTION | {"side_effect": "read", "sandbox": {"egress": "none"}}}
    assert list(tools["look"]["parameters"]["properties"]) == ["z", "a"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('{"type": "dict"}', {"type": "object"}),
        ('{"type": "any"}', {}),
        ('{"type": " String "}', {"type": "string"}),
        ('{"type": "tuple"}', {"type": "array", "items": {}}),
        ('{"type": "STRING", "nullable": true, "enum": ["a"]}', {"type": ["string", "null"], "enum": ["a", None]}),
        ('{"type": "integer", "maximum": 9223372036854775807}', {"type": "integer"}),
        ('{"default": 0.12345678901234567890123}', {"default": 0.12345678901234568}),
        ('{"minimum": 1, "exclusiveMinimum": true}', {"exclusiveMinimum": 1}),
        (
            '{"items": [{"type": "float"}], "additionalItems": false}',
            {"items": False, "prefixItems": [{"type": "number"}]},
        ),
        ('{"min_items": "2", "title": null}', {"minItems": 2}),
        ('{"pattern": "("}', {}),
        ('{"properties": {"b": {"required": true}}}', {"properties": {"b": {}}, "required": ["b"]}),
    ],
)
def test_a_repair_is_made_and_listed(desk, written, expected):
    text = '{"name": "t", "description": "T.", "parameters": {"type": "object", "properties": {"type": X}}}'
    assert desk.tools(text.replace("X", written))["t"]["parameters"]["properties"] == {"type": expected}
    assert desk.notes()
    assert desk.errors() == []


def test_data_that_looks_like_a_schema_is_not_repaired(desk):
    schema = {"type": "object", "properties": {"nullable": {"default": {"type": "dict"}, "const": None}}}
    assert desk.tools(HEAD | {"parameters": schema})["look"]["parameters"] == schema
    assert desk.notes() == ""


def test_names_fit_every_provider_and_handlers_keep_the_originals(desk):
    names = ["a.b", "a_b", "3d view", "天气", "x" * 70, "x" * 71]
    tools = desk.tools([FUNCTION | {"name": name} for name in names] + [FUNCTION | {"name": "a_b", "description": ""}])
    assert list(tools) == ["a_b_2", "a_b", "_3d_view", "tool", "x" * 64, "x" * 54 + "_2", "a_b_3"]
    assert [tool.get("handler", name) for name, tool in tools.items()] == [*names, "a_b"]
    assert desk.errors() == []


def test_a_hint_only_suggests(desk):
    desk.take(MCP | {"annotations": {"readOnlyHint": True}})
    assert "side_effect" not in desk.read("tools/input.yaml")["tools"][0]
    assert "hints suggest read" in (desk.root / "tools/input.yaml").read_text()
    assert ["side_effect" in error["message"] for error in desk.errors()] == [True]


def test_a_class_below_the_hint_is_pointed_out(desk):
    desk.tools(MCP | {"annotations": {"readOnlyHint": False}})
    assert "classed read, but" in desk.notes()


@pytest.mark.parametrize("text", ["a\nside_effect: admin", "no", " x\n\n y\n\n", "a\u2028b\x85c\r\n# d", "\x1b[2J"])
def test_text_stays_text(desk, text):
    assert desk.tools(FUNCTION | {"description": text})["look"]["description"] == text


def test_a_tool_with_a_remote_reference_is_left_out(desk):
    remote = {"name": "far", "parameters": {"properties": {"a": {"$ref": "other.json"}}}}
    assert list(desk.tools([FUNCTION, remote])) == ["look"]
    assert "never fetched" in desk.notes()
    assert "never fetched" in desk.take(remote, code=1)["error"]["message"]


@pytest.mark.parametrize(
    ("content", "cause", "line"),
    [
        ([FUNCTION, {"description": "x", "parameters": {}}], "no name", 20),
        (HEAD | {"parameters": {"properties": {"a": {"minLength": -1}}}}, "at properties.a.minLength", 1),
        (HEAD | {"parameters": {"properties": {"a": {"$ref": "#/$defs/x"}}}}, "not there", 4),
        ({"name": "left-pad", "description": "Pads.", "version": "1.0.0"}, "no format", 1),
        ({"jsonrpc": "2.0", "error": {"code": -32601}}, "JSON-RPC error", 1),
        (f'{json.dumps(FUNCTION)}\n{{"name": \n', "not valid JSON", 3),
        (f'{json.dumps(FUNCTION)}\n{{"name": "b",}}\n', "a trailing comma", 2),
        ("[" * 5000 + "]" * 5000, "nesting 100 deep", 1),
    ],
    ids=range(8),
)
def test_bad_input_gets_a_located_error(desk, content, cause, line):
    error = desk.take(content, code=1)["error"]
    assert cause in error["message"]
    assert error["place"].endswith(f"input.json:{line}")
    assert desk.written() == {}


LAUNCH = {"API_TOKEN": {"description": "The token of your account.", "required": True}}
SERVER = {"name": "shop", "description": "A server for the shop."}


@pytest.mark.parametrize(
    "server",
    [
        SERVER | {"arguments": LAUNCH, "tools": [MCP]},
        SERVER | {"arguments": [{"name": "token"}], "tools": [MCP]},
        SERVER | {"parameters": {"type": "object", "properties": LAUNCH}, "tools": [MCP]},
        SERVER | {"prompts": [{"name": "ask", "template": "Hi."}], "tools": [MCP]},
        [SERVER | {"arguments": LAUNCH, "tools": [MCP]}],
    ],
)
def test_a_servers_description_gives_its_tools(desk, server):
    assert [tool["parameters"] for tool in desk.tools(server).values()] == [SCHEMA]
    assert "around the tools: name, description, " in desk.notes()


@pytest.mark.parametrize(
    "more", [{"arguments": LAUNCH}, {"arguments": {"url": {"description": "Where."}}, "installations": {"npm": {}}}]
)
def test_a_server_that_lists_no_tools_is_not_taken_for_one(desk, more):
    assert "lists none of its tools" in desk.take(SERVER | more, code=1)["error"]["message"]


@pytest.mark.parametrize(
    ("entry", "name", "provider"),
    [
        ({"type": "web_search", "search_context_size": "low"}, "web_search", "openai-responses"),
        ({"type": "web_search_preview_2025_03_11"}, "web_search", "openai-responses"),
        ({"type": "mcp", "server_label": "wiki", "server_url": "https://wiki.example"}, "mcp_wiki", "openai-responses"),
        ({"type": "web_search_20250305", "name": "web_search", "max_uses": 3}, "web_search", "anthropic"),
        ({"googleSearch": {}}, "google_search", "gemini"),
        ({"systemTool": {"name": "nova_grounding"}}, "nova_grounding", "bedrock"),
    ],
)
def test_a_providers_own_tool_becomes_a_builtin_tool(desk, entry, name, provider):
    assert desk.tools([entry]) == {name: {"name": name, "builtin": {provider: entry}}}
    assert desk.errors() == []


def test_one_item_of_geminis_holds_both_kinds(desk):
    assert list(desk.tools([{"functionDeclarations": [FUNCTION], "url_context": {}}])) == ["url_context", "look"]
    assert "around the tools" not in desk.notes()


@pytest.mark.parametrize(
    "tools",
    [[MCP | {"cache_control": {"type": "ephemeral"}}], [{"toolSpec": MCP}, {"cachePoint": {"type": "default"}}]],
)
def test_a_cache_marker_goes_to_the_toolset(desk, tools):
    assert list(desk.tools(tools)) == ["look"]
    assert desk.read("tools/input.yaml")["cache"] is True


def test_a_diff_of_two_lists_sees_a_new_builtin_tool(desk):
    before, after = desk.save([FUNCTION], "before.json"), desk.save([FUNCTION, {"type": "web_search"}], "after.json")
    assert "web_search" in desk.cli("diff", before, after, code=None).out


def test_a_recursive_reference_in_a_tools_schema(desk):
    schema = {"$recursiveAnchor": True, "type": "object", "properties": {"next": {"$recursiveRef": "#"}}}
    tools = desk.tools(HEAD | {"parameters": schema})
    assert tools["look"]["parameters"] == {"type": "object", "properties": {"next": {"$ref": "#"}}}
