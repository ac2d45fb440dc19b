import pytest

from catalogctl.model.definitions import ApprovalCondition, Tool, ToolSandbox
from catalogctl.request.tool_guard import ToolGuard

PRODUCTION = {"properties": {"env": {"const": "prod"}}, "required": ["env"]}


def decide(arguments, *, role=None, shadow=False, side_effect="write", when=None, **fields):
    fields |= {"approval": ApprovalCondition(when)} if when is not None else {}
    tool = Tool("deploy", "Deploys.", side_effect, ToolSandbox("none"), **{"parameters": {"type": "object"}} | fields)
    return ToolGuard([tool], None).decide("deploy", arguments, role, shadow, None)


def outcome(*arguments, **fields):
    decision = decide(*arguments, **fields)
    return decision.outcome, decision.cause


@pytest.mark.parametrize("nothing", ["", " \n", b"", "{}", {}])
def test_a_call_without_arguments_is_judged_as_an_empty_object(nothing):
    assert outcome(nothing) == ("allow", "allowed")
    assert outcome(nothing, parameters={"required": ["env"]}) == ("deny", "arguments")


@pytest.mark.parametrize("null", [None, "null"])
def test_null_stands_for_no_arguments_only_if_the_tool_has_no_parameters(null):
    assert outcome(null, parameters={"type": "object", "properties": {}}) == ("allow", "allowed")
    assert outcome(null, parameters={"type": "object", "properties": {"env": {}}}) == ("deny", "arguments")


@pytest.mark.parametrize("arguments", ["[]", '""', "0", "{", [], 0, False])
def test_what_is_no_object_is_still_denied(arguments):
    assert outcome(arguments) == ("deny", "arguments")


def test_always_asks_for_every_call_that_is_not_denied():
    assert outcome({}, approval="always") == ("needs_approval", "approval")
    assert outcome({}, approval="always", roles=("lead",)) == ("deny", "role")
    assert outcome("{", approval="always") == ("deny", "arguments")
    assert outcome({}, approval="always", shadow=True) == ("stub", "shadow")


def test_a_condition_asks_for_the_arguments_that_match():
    assert outcome('{"env": "prod"}', when=PRODUCTION) == ("needs_approval", "approval")
    assert outcome({"env": "test"}, when=PRODUCTION) == outcome({}, when=PRODUCTION) == ("allow", "allowed")
    assert outcome({}, when={}) == ("needs_approval", "approval")
    limit = {"requires_human_approval_above_usd": 5, "amount_argument": "usd"}
    assert outcome({"usd": 6}, when=PRODUCTION, **limit) == ("needs_approval", "threshold")


def test_an_argument_that_is_left_out_counts_with_its_default():
    target = {"properties": {"env": {"default": "prod"}}}
    assert outcome({}, when=PRODUCTION, parameters=target)[0] == "needs_approval"
    assert outcome({"env": "test"}, when=PRODUCTION, parameters=target)[0] == "allow"
    nested = {"properties": {"to": {"items": {"anyOf": [{"$ref": "#/$defs/to"}]}}}, "$defs": {"to": target}}
    when = {"properties": {"to": {"contains": PRODUCTION}}}
    assert outcome({"to": [{}]}, when=when, parameters=nested)[0] == "needs_approval"
    assert outcome({"to": [{"env": "test"}]}, when=when, parameters=nested)[0] == "allow"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda schema: schema,
        lambda schema: {"anyOf": [schema, {"type": "number"}]},
        lambda schema: {"if": schema, "else": False},
        lambda schema: {"not": {"not": schema}},
    ],
)
def test_a_pattern_that_could_give_up_asks(wrap):
    when = {"properties": {"path": wrap({"pattern": r"^(?=.)(?:(a|aa)*\1c|a+$)"})}}
    assert outcome({"path": "a" * 80}, when=when)[0] == "needs_approval"
    assert outcome({"path": "b"}, when=when)[0] == "allow"


def test_the_caller_never_runs_a_builtin_tool():
    decision = decide({}, side_effect="read", builtin={"openai": {"type": "web_search"}})
    assert (decision.outcome, decision.cause, decision.handler) == ("deny", "builtin", None)


TARGET = {"properties": {"env": {"default": "prod"}}}
IN_TO = {"properties": {"to": PRODUCTION}, "required": ["to"]}
IN_LIST = {"properties": {"to": {"contains": PRODUCTION}}, "required": ["to"]}


def kind(name, env):
    return {"properties": {"kind": {"const": name}, "env": {"default": env}}}


@pytest.mark.parametrize(
    ("parameters", "arguments", "when"),
    [
        ({"properties": {"env": {"$ref": "#/$defs/env"}}, "$defs": {"env": {"default": "prod"}}}, {}, PRODUCTION),
        ({"properties": {"env": {"allOf": [{"default": "prod"}]}}}, {}, PRODUCTION),
        ({"if": {"required": ["now"]}, "else": TARGET}, {}, PRODUCTION),
        ({"dependentSchemas": {"now": TARGET}}, {"now": True}, PRODUCTION),
        ({"anyOf": [kind("try", "test"), kind("ship", "prod")]}, {"kind": "ship"}, PRODUCTION),
        ({"anyOf": [kind("try", "test"), kind("ship", "prod")]}, {}, PRODUCTION),
        # In strict mode a model cannot leave an argument out, and gives null for it.
        (TARGET, {"env": None}, PRODUCTION),
        ({"additionalProperties": TARGET}, {"to": {}}, IN_TO),
        ({"patternProperties": {"^t": TARGET}}, {"to": {}}, IN_TO),
        ({"properties": {"from": TARGET, "to": {"$ref": "#/properties/from"}}}, {"to": {}}, IN_TO),
        ({"properties": {"env": {"default": "prod"}, "to": {"$ref": "#"}}}, {"to": {}}, IN_TO),
        ({"properties": {"to": {"$ref": "#/$defs/a%20b"}}, "$defs": {"a b": TARGET}}, {"to": {}}, IN_TO),
        ({"properties": {"to": {"prefixItems": [TARGET]}}}, {"to": [{}]}, IN_LIST),
    ],
)
def test_a_default_counts_wherever_the_schema_has_it(parameters, arguments, when):
    assert outcome(arguments, when=when, parameters=parameters) == ("needs_approval", "approval")


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"anyOf": [kind("ship", "prod"), kind("try", "test")]}, {"kind": "try"}),
        (
            {"properties": {"env": {"$ref": "#/$defs/env", "default": "test"}}, "$defs": {"env": {"default": "prod"}}},
            {},
        ),
        ({"properties": {"to": {"type": "object"}}, "additionalProperties": TARGET}, {"to": {}}),
    ],
)
def test_a_default_that_does_not_apply_asks_nobody(parameters, arguments):
    assert outcome(arguments, when={"anyOf": [PRODUCTION, IN_TO]}, parameters=parameters) == ("allow", "allowed")
