import pytest

from catalogctl.diff.change import Diff
from catalogctl.diff.json_schema.changes import diff_schemas

STRING, INTEGER, NUMBER, NULL = ({"type": name} for name in ("string", "integer", "number", "null"))
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7))


def record(required=(), closed=False, **properties):
    extra = {"additionalProperties": False} if closed else {}
    return {"type": "object", "properties": properties, "required": list(required), **extra}


def tree(leaf):
    node = record(value=leaf, children={"type": "array", "items": {"$ref": "#/$defs/node"}})
    return {"$ref": "#/$defs/node", "$defs": {"node": node}}


def tagged(*tags, **properties):
    return {"oneOf": [record(["kind"], kind={"const": tag}, **properties) for tag in tags]}


def verdict(old, new, use="input"):
    return Diff.of(diff_schemas("s:", old, new, use)).changes[0].class_


# The second of each accepts more than the first.
WIDENINGS = [
    (INTEGER, NUMBER),
    (STRING, {"type": ["string", "null"]}),
    (STRING, {"anyOf": [STRING, NULL]}),
    (STRING, {"oneOf": [STRING, record(name=STRING)]}),
    ({"enum": ["a"]}, {"enum": ["a", "b"]}),
    ({"enum": [1]}, {"enum": [1, True]}),
    ({"enum": ["a", "b"]}, STRING | {"pattern": "^[a-z]$"}),
    (NUMBER | {"exclusiveMinimum": 0}, NUMBER | {"minimum": 0}),
    (DRAFT_4 | NUMBER | {"maximum": 5, "exclusiveMaximum": True}, DRAFT_4 | NUMBER | {"maximum": 5}),
    (NUMBER | {"multipleOf": 0.1}, NUMBER | {"multipleOf": 0.01}),
    (STRING | {"format": "date"}, STRING),
    ({"allOf": [STRING, {"maxLength": 3}]}, STRING | {"maxLength": 4}),
    (record(["a"], a=STRING), record(a=STRING)),
    (record(closed=True, a=STRING), record(a=STRING)),
    (record(closed=True, a=STRING), record(closed=True, a=STRING, b=STRING)),
    ({"additionalProperties": INTEGER}, {"additionalProperties": NUMBER}),
    ({"items": STRING, "uniqueItems": True}, {"items": STRING}),
    (DRAFT_7 | {"items": [INTEGER]}, DRAFT_7 | {"items": [NUMBER]}),
    (DRAFT_7 | {"dependencies": {"a": ["b"]}}, DRAFT_7 | {"dependencies": {"a": []}}),
    (tree(INTEGER), tree(NUMBER)),
    (tagged("cat", "dog"), tagged("cat", "dog", "eel")),
    (tagged("cat", "dog", age=INTEGER), tagged("cat", "dog", age=NUMBER)),
    (STRING | {"not": {"enum": ["a", "b"]}}, STRING | {"not": {"const": "a"}}),
]


@pytest.mark.parametrize(("narrow", "wide"), WIDENINGS)
def test_an_input_may_widen_and_an_output_may_narrow(narrow, wide):
    assert [verdict(narrow, wide), verdict(wide, narrow)] == ["compatible", "breaking"]
    assert [verdict(narrow, wide, "output"), verdict(wide, narrow, "output")] == ["breaking", "compatible"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (record(a=STRING), record(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": STRING}}),
        (record(a=STRING, b=STRING), record(b=STRING, a=STRING)),
        (record(a=STRING, b=STRING), {"allOf": [record(a=STRING), record(b=STRING)]}),
        ({"type": ["string", "null"]}, {"oneOf": [NULL, STRING]}),
        (INTEGER | {"minimum": 1, "maximum": 2}, {"enum": [1, 2]}),
        (INTEGER | {"minimum": 1}, INTEGER | {"exclusiveMinimum": 0}),
    ],
)
def test_other_spellings_are_compatible(one, other):
    assert {verdict(*pair, use) for pair in ((one, other), (other, one)) for use in ("input", "output")} == {
        "compatible"
    }


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (record(a=STRING), record(), "removed"),
        (record(), record(["a"], a=STRING), "now required"),
        ({"additionalProperties": STRING}, {"additionalProperties": STRING, "properties": {"a": NULL}}, "strings"),
        ({"oneOf": [STRING, INTEGER]}, {"oneOf": [STRING, INTEGER, NUMBER]}, "two branches"),
        ({"pattern": "^a"}, {"pattern": "^a|^b"}, "its pattern changed"),
        ({"$ref": "#", "maximum": 1}, {"$ref": "#", "maximum": 2}, "leads back to itself"),
        (STRING, {"$ref": "other.json"}, "points at nothing"),
        ({"name": "a", "schema": record(a=STRING)}, {"name": "a", "schema": record(a=NULL)}, "holds one"),
        ({"type": "dict"}, {"type": "object"}, "not a valid JSON Schema"),
        (record(a=STRING), record(a={"$dynamicRef": "#a"}), "$dynamicRef"),
        ({"allOf": [{"anyOf": [STRING, NULL]}] * 30}, NULL, "too many alternatives"),
    ],
)
def test_what_breaks_or_cannot_be_decided_says_why(old, new, said):
    assert any(said in each.detail for each in diff_schemas("s:", old, new) if each.class_ == "breaking")


def test_wording_alone_never_breaks():
    assert verdict({"type": "dict", "description": "a"}, {"type": "dict", "description": "b"}) == "wording"
    assert verdict(tree(STRING | {"title": "a"}), tree(STRING | {"title": "b"})) == "wording"
    assert verdict(record(description=STRING), record(description=NULL)) == "breaking"


def test_each_place_gets_its_own_class():
    old = record(rows={"items": record(level={"enum": ["low", "high"]}, size=INTEGER)})
    new = record(rows={"items": record(level={"enum": ["high"]}, size=NUMBER, note=STRING)})
    assert [(each.path, each.class_, each.detail) for each in diff_schemas("s:", old, new)] == [
        ("s:rows[].level", "breaking", 'no longer accepts "low" (enum loses "low")'),
        ("s:rows[].note", "compatible", 'added: {"note": {"type": "string"}}'),
        ("s:rows[].size", "compatible", 'type "integer" → "number"'),
    ]


def test_shared_definitions_cost_no_more_than_their_size():
    def doubling(leaf):
        levels = {str(n): record(a={"$ref": f"#/$defs/{n + 1}"}, b={"$ref": f"#/$defs/{n + 1}"}) for n in range(40)}
        return {"$ref": "#/$defs/0", "$defs": levels | {"40": leaf}}

    assert verdict(doubling(INTEGER), doubling(NUMBER)) == "compatible"
    assert verdict(doubling(NUMBER), doubling(INTEGER)) == "breaking"
