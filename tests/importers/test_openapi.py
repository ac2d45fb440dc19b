import jsonschema
import pytest

TEXT = {"type": "string"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def api(paths, version="3.0.3", **components):
    return {"openapi": version, "paths": paths, "components": components}


def post(schema, required=True, **more):
    body = {"required": required, "content": {"text/xml": {}, "application/json": {"schema": schema}}}
    return {"post": {"operationId": "send", "requestBody": body, **more}}


def test_parameters_and_body_fields_stand_side_by_side(desk):
    pet = {"properties": {"id": {"readOnly": True}, "z": ref("Name"), "a": TEXT}, "required": ["id", "z"]}
    shared = [{"$ref": "#/components/parameters/Shop"}, {"name": "n", "in": "query", "schema": TEXT}]
    own = [{"name": "n", "in": "query", "schema": {"type": "integer"}}, {"name": "x-key", "in": "header"}]
    document = api(
        {"/shops/{shop}": {"parameters": shared, **post(ref("Pet"), parameters=own)}},
        schemas={"Pet": pet, "Name": {"type": "string", "nullable": True, "example": "Rex"}},
        parameters={"Shop": {"name": "shop", "in": "path", "description": "Which.", "schema": TEXT}},
        securitySchemes={"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    )
    schema = desk.tools(document)["send"]["parameters"]
    assert list(schema["properties"].items()) == [
        ("shop", {"type": "string", "description": "Which."}),
        ("n", {"type": "integer"}),
        ("z", {"type": ["string", "null"], "examples": ["Rex"]}),
        ("a", TEXT),
    ]
    assert schema["required"] == ["shop", "z"]


def test_names_that_clash_all_survive(desk):
    parameters = [{"name": "id", "in": "path"}, {"name": "id", "in": "query"}, {"name": "f[x]", "in": "query"}]
    schema = desk.tools(api({"/{id}": post({"properties": {"id": TEXT}}, parameters=parameters)}))["send"]["parameters"]
    assert list(schema["properties"]) == ["path_id", "query_id", "f_x", "body"]
    assert "path (path_id as id)" in (desk.root / "tools/input.yaml").read_text()


def test_an_optional_body_keeps_its_required_fields(desk):
    body = {"properties": {"a": TEXT}, "required": ["a"]}
    schema = desk.tools(api({"/": post(body, required=False)}))["send"]["parameters"]
    assert schema == {"type": "object", "properties": {"body": body}}


def test_a_circular_schema_still_checks_every_level(desk):
    tree = {"type": "object", "properties": {"name": TEXT, "next": {"allOf": [ref("Tree")], "nullable": True}}}
    schema = desk.tools(api({"/": post(ref("Tree"))}, schemas={"Tree": tree}))["send"]["parameters"]
    fits = jsonschema.Draft202012Validator(schema).is_valid
    assert fits({"next": {"next": {"name": "a", "next": None}}})
    assert not fits({"next": {"next": {"next": {"name": 1}}}})
    assert desk.errors() == []


@pytest.mark.parametrize(("version", "fits"), [("3.0.3", True), ("3.1.0", False)])
def test_keywords_beside_a_reference_count_from_3_1(desk, version, fits):
    document = api({"/": post({"properties": {"a": ref("A") | {"maxLength": 1}}})}, version, schemas={"A": TEXT})
    assert jsonschema.Draft202012Validator(desk.tools(document)["send"]["parameters"]).is_valid({"a": "ab"}) is fits


def test_references_do_not_multiply(desk):
    schemas = {f"S{n}": {"properties": dict.fromkeys("ab" if n < 60 else "a", ref(f"S{n + 1}"))} for n in range(400)}
    desk.tools(api({"/": post(ref("S0"))}, schemas=schemas | {"S400": TEXT}))
    assert (desk.root / "tools/input.yaml").stat().st_size < 100_000


def test_a_toolset_past_the_limit_is_refused(desk):
    paths = {f"/p{n}": post(ref("Big"), operationId=f"op{n}") for n in range(50)}
    error = desk.take(api(paths, schemas={"Big": {"description": "word " * 40_000}}), code=1)["error"]
    assert "4 MiB" in error["message"]
    assert "--only" in error["hint"]


def test_what_3_2_adds(desk):
    search = {"parameters": [{"name": "q", "in": "querystring", "content": {"text/plain": {"schema": TEXT}}}]}
    copy = {"requestBody": {"content": {"application/jsonl": {"$ref": "#/components/mediaTypes/Lines"}}}}
    item = {"query": search, "additionalOperations": {"COPY": copy}}
    tools = desk.tools(api({"/a": item}, "3.2.0", mediaTypes={"Lines": {"itemSchema": TEXT}}))
    assert tools["query_a"]["parameters"]["properties"] == {"q": TEXT}
    assert tools["copy_a"]["parameters"]["properties"] == {"body": {"type": "array", "items": TEXT}}


def test_operations_are_chosen_by_name_route_or_tag(desk):
    document = api({"/a": {"get": {}, "put": {"tags": ["t"]}, "delete": {"tags": ["t"]}}, "/b": post(ref("Gone"))})
    assert list(desk.tools(document, "--only", "GET *", "--only", "tag:t", "--skip", "delete_a")) == ["get_a", "put_a"]
    assert "delete_a" in desk.take(document, "--skip", "delet_a", code=3)["error"]["hint"]


def test_a_path_cannot_break_out_of_its_comment(desk):
    desk.take(api({"/a\n  - name: b\u2028  - name: c": {"get": {"operationId": "a"}}}))
    assert [tool["name"] for tool in desk.read("tools/input.yaml")["tools"]] == ["a"]


def test_yaml_with_a_64_bit_bound(desk):
    text = "openapi: 3.1.0\npaths:\n  /a:\n    get:\n      parameters:\n"
    text += "        - {name: n, in: query, schema: {type: integer, maximum: 9223372036854775807}}\n"
    assert desk.tools(text, name="a.yaml")["get_a"]["parameters"]["properties"] == {"n": {"type": "integer"}}


def test_swagger_and_empty_circles_are_refused(desk):
    assert "not OpenAPI 3" in desk.take({"swagger": "2.0", "paths": {}}, code=1)["error"]["message"]
    loop = {"$ref": "#/components/parameters/A"}
    document = api({"/": {"get": {"parameters": [loop]}}}, parameters={"A": loop})
    assert "only to other references" in desk.take(document, code=1)["error"]["message"]


@pytest.mark.parametrize(
    ("anchor", "reference"),
    [
        ({"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
        ({}, {"$recursiveRef": "#"}),
        ({"$dynamicAnchor": "filter"}, {"$dynamicRef": "#filter"}),
    ],
)
def test_a_recursive_schema_still_means_itself(desk, anchor, reference):
    filter = anchor | {"type": "object", "properties": {"all": {"type": "array", "items": reference}, "key": TEXT}}
    body = {"type": "object", "properties": {"key": {"type": "integer"}, "filter": ref("Filter")}}
    schema = desk.tools(api({"/a": post(body)}, "3.1.0", schemas={"Filter": filter}))["send"]["parameters"]
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"filter": {"all": [{"all": [{"key": "a"}]}]}})
    assert not validator.is_valid({"filter": {"all": [{"all": [{"key": 1}]}]}})
    assert desk.errors() == []


@pytest.mark.parametrize("broken", [{"minLength": -1}, ref("Gone")])
def test_one_broken_schema_costs_only_its_own_tools(desk, broken):
    paths = {"/a": post({"properties": {"a": broken}}), "/b": {"get": {"operationId": "look"}}}
    assert list(desk.tools(api(paths))) == ["look"]
    assert [note["subject"] for note in desk.report["notes"] if "the whole tool" in note["message"]] == ["send"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Day", "Day<", "Day>"], ["Day", "Day_before", "Day_after"]),
        (["price>=", "price<=", "price!="], ["price_at_least", "price_at_most", "price_not"]),
        (["sort", "-sort+", "sort*"], ["sort", "-sort", "sort_2"]),
        (["名前", "住所"], ["argument", "argument_2"]),
    ],
)
def test_parameters_that_differ_only_in_signs_stay_apart(desk, names, expected):
    parameters = [{"name": name, "in": "query", "description": "A filter.", "schema": TEXT} for name in names]
    tool = desk.tools(api({"/a": {"get": {"operationId": "look", "parameters": parameters}}}))["look"]
    assert list(tool["parameters"]["properties"]) == expected
    assert tool["parameters"]["properties"][expected[-1]]["description"].endswith(f"calls this `{names[-1]}`.")
