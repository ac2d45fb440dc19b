"""Verdicts on random schemas, checked with the jsonschema library. CATALOG_TEST_SCHEMA_PAIRS asks for more pairs."""

import copy
import itertools
import os
import random

import jsonschema
import pytest

from catalogctl.diff.json_schema import subschema
from catalogctl.diff.json_schema.changes import diff_schemas
from catalogctl.model.canonical_json import subschemas

PAIRS = int(os.environ.get("CATALOG_TEST_SCHEMA_PAIRS", "500"))
NAMES = ["a", "b", "xa"]
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 4, 6, 0.5, 1.5, 2.5, "", "a", "b", "ab", "xa", "abc"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
BY_TYPE = {
    "object": "properties properties properties required required additionalProperties patternProperties minProperties "
    "maxProperties dependentRequired dependentSchemas propertyNames unevaluatedProperties",
    "array": "items items prefixItems minItems maxItems uniqueItems contains unevaluatedItems",
    "string": "minLength maxLength pattern",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
BY_TYPE["integer"] = BY_TYPE["number"]
ANYWHERE = "type enum const anyOf anyOf oneOf oneOf allOf not if then else $ref description"


def keyword_value(chance, keyword, depth):
    def inner():
        return schema(chance, depth - 1)

    def some(items, most=2):
        return chance.sample(items, chance.randint(1, most))

    match keyword:
        case "type":
            return chance.choice([chance.choice(TYPES), some(TYPES, 3)])
        case "enum":
            return some([*SCALARS, {"a": 1}, [1]], 4)
        case "const":
            return chance.choice(SCALARS)
        case "anyOf" | "oneOf" | "allOf" | "prefixItems":
            return [inner() for _ in range(chance.randint(1, 3))]
        case "properties" | "dependentSchemas":
            return {name: inner() for name in some(NAMES)}
        case "patternProperties":
            return {pattern: inner() for pattern in some(["^x", "a$"])}
        case "required":
            return some(NAMES)
        case "dependentRequired":
            return {chance.choice(NAMES): some(NAMES)}
        case "pattern" | "description":
            return chance.choice(["^a", "b$"])
        case "uniqueItems":
            return chance.random() < 0.7
        case "multipleOf":
            return chance.choice([0.5, 1, 2, 3])
        case "$ref":
            return chance.choice(["#/$defs/one", "#/$defs/tree"])
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
            return chance.choice([0, 0.5, 1, 2, 2.5, 3])
        case "additionalProperties" | "unevaluatedProperties" | "unevaluatedItems":
            return chance.choice([False, False, inner()])
    return chance.randint(0, 2) if keyword.startswith(("min", "max")) else inner()


def keyword_for(chance, node):
    own = BY_TYPE.get(str(node.get("type")), " ".join(BY_TYPE.values()))
    return chance.choice((own if chance.random() < 0.65 else ANYWHERE).split())


def schema(chance, depth):
    node = {"type": chance.choice([*TYPES, "object", "object"])} if chance.random() < 0.75 else {}
    for _ in range(chance.randint(0, 3) if depth > 0 else 0):
        keyword = keyword_for(chance, node)
        node[keyword] = keyword_value(chance, keyword, depth)
    return node


def pair(chance):
    old = schema(chance, 3)
    tree = {"type": "object", "properties": {"a": schema(chance, 1), "b": {"$ref": "#/$defs/tree"}}}
    old["$defs"] = {"one": schema(chance, 1), "tree": tree}
    new = copy.deepcopy(old)
    for _ in range(chance.randint(1, 2)):
        is_used = "$ref" in str({**new, "$defs": None})
        node = chance.choice([each for at, each in subschemas(new) if is_used or at[:1] != ("$defs",)])
        keywords, move = [keyword for keyword in node if keyword != "$defs"], chance.random()
        keyword = chance.choice(keywords) if keywords and move < 0.75 else keyword_for(chance, node)
        if keyword in node and move < 0.2:
            del node[keyword]
        elif keyword == "properties" and keyword in node:
            node[keyword].setdefault(chance.choice(NAMES), schema(chance, 1))
        elif keyword in ("anyOf", "oneOf", "allOf") and keyword in node and move < 0.35:
            node[chance.choice(["anyOf", "oneOf", "allOf"])] = node.pop(keyword)
        elif keyword in ("anyOf", "oneOf", "allOf") and keyword in node:
            node[keyword].append(schema(chance, 1))
        else:
            node[keyword] = keyword_value(chance, keyword, 1)
    return old, new


def value(chance, depth=3):
    move = chance.random()
    if depth == 0 or move < 0.45 - 0.4 * (depth == 3):
        return chance.choice(SCALARS)
    if move < 0.8:
        return {name: value(chance, depth - 1) for name in chance.sample([*NAMES, "z"], chance.randint(0, 3))}
    return [value(chance, depth - 1) for _ in range(chance.randint(0, 3))]


def applying(root, nodes):
    """`nodes`, with all that they apply to the same value."""
    found = []
    while nodes:
        node, *nodes = nodes
        if isinstance(node, dict) and not any(node is each for each in found):
            found.append(node)
            nodes += [each for key in ("allOf", "anyOf", "oneOf") for each in node.get(key, ())]
            nodes += [node[key] for key in ("not", "if", "then", "else") if key in node]
            nodes += node.get("dependentSchemas", {}).values()
            nodes += [root["$defs"][node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
    return found


def only_named(root, nodes, item):
    """`item` without the properties that the schema neither names nor describes at their place."""
    nodes = applying(root, nodes)
    if isinstance(item, list):
        inner = [each for node in nodes for each in (node.get("items"), *node.get("prefixItems", ()))]
        return [only_named(root, inner, each) for each in item]
    if not isinstance(item, dict):
        return item
    named = {name for node in nodes for key in ("properties", "required") for name in node.get(key, ())}
    is_map = bool(nodes) and all(node.get("additionalProperties") not in (None, {}, True) for node in nodes)
    inner = {
        name: [node.get("properties", {}).get(name, node.get("additionalProperties")) for node in nodes]
        for name in item
    }
    return {name: only_named(root, inner[name], each) for name, each in item.items() if name in named or is_map}


def counterexamples(use, pairs, tally):
    for seed in range(pairs):
        chance = random.Random(seed)
        old, new = pair(chance)
        classes = {change.class_ for change in diff_schemas("schema:", old, new, use)}
        assert classes or repr(old) == repr(new) or old == new
        if "breaking" in classes or not classes:
            continue
        first, second = map(jsonschema.Draft202012Validator, (old, new) if use == "input" else (new, old))
        tally["compatible"] += 1
        try:
            for item in itertools.chain(SCALARS, (value(chance) for _ in range(80))):
                item = only_named(old, [old], item) if use == "input" else item
                if first.is_valid(item):
                    tally["valid"] += 1
                    if not second.is_valid(item):
                        yield seed, old, new, item
        except RecursionError:
            assert classes == {"wording"} or old == new or "unused" in str(diff_schemas("schema:", old, new, use))


@pytest.mark.parametrize("use", ["input", "output"])
def test_no_change_called_compatible_loses_a_value(use):
    tally = {"compatible": 0, "valid": 0}
    assert next(counterexamples(use, PAIRS, tally), None) is None
    print(use, tally)
    assert tally["compatible"] > PAIRS / 4
    assert tally["valid"] > PAIRS * 3


@pytest.mark.parametrize(
    ("holder", "rule", "result"),
    [
        (subschema, "_number_gaps", ()),
        (subschema, "_string_gaps", ()),
        (subschema, "_is_unnamed", True),
        (subschema._Proof, "_avoids", True),
        (subschema._Proof, "_array_gaps", ()),
        (subschema._Proof, "_property_gaps", ()),
    ],
)
def test_the_search_notices_a_missing_rule(monkeypatch, holder, rule, result):
    monkeypatch.setattr(holder, rule, lambda *_: result)
    assert next(counterexamples("input", 20_000, {"compatible": 0, "valid": 0}), None)
