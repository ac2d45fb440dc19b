"""Defines rules for the subsets of JSON Schema that providers accept. A schema given to them may be invalid."""

import re
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from catalogctl.model.definitions import JsonSchema
from catalogctl.model.parse_yaml_json import KeyPath, children, shown


class SchemaFault(NamedTuple):
    at: KeyPath
    # This completes a sentence whose subject is the place, such as "is optional".
    what: str
    hint: str


SchemaRule = Callable[[JsonSchema], Iterable[SchemaFault]]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DEFINITIONS = ("$defs", "definitions")
_HOLD_NAMED = words("properties patternProperties dependentSchemas $defs definitions")
_HOLD_SCHEMAS = words(
    "items prefixItems additionalItems contains unevaluatedItems additionalProperties propertyNames "
    "unevaluatedProperties allOf anyOf oneOf not if then else"
)
_CONSTRAINTS = (_HOLD_NAMED | _HOLD_SCHEMAS) | words(
    "type enum const required format pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum "
    "multipleOf minItems maxItems uniqueItems minContains maxContains minProperties maxProperties dependentRequired "
    "dependencies $ref $dynamicRef $recursiveRef"
)
_TYPING = words("type enum const anyOf allOf oneOf $ref")
# The unnamed alternatives pass over escapes and character classes, in which these characters mean nothing.
_PATTERN_PARTS = re.compile(
    r"(?P<lookaround>\(\?<?[=!])|(?P<backreference>\\[1-9]|\\k<|\(\?P=)|(?P<word_boundary>\\[bB])"
    r"|(?P<Unicode_property>(?:\[(?:\\[^pP]|[^\]\\])*+)?\\[pP]\{)|\\.|\[(?:\\.|[^\]\\])*+\]?",
    re.DOTALL,
)
_REMOVE = "Remove it, and say it in the description."

BASICS = words("type enum properties required additionalProperties items anyOf format minItems $ref $defs definitions")
FORMATS = words("date-time time date duration email hostname ipv4 ipv6 uuid")


def walk(schema: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, JsonSchema]]:
    """Yields each schema in `schema` with its path. It skips unknown keywords, which providers ignore."""
    if isinstance(schema, dict):
        yield at, schema
        for keyword, value in schema.items():
            if keyword in _HOLD_NAMED or (keyword in _HOLD_SCHEMAS and isinstance(value, list)):
                for key, item in children(value):
                    yield from walk(item, (*at, keyword, key))
            elif keyword in _HOLD_SCHEMAS:
                yield from walk(value, (*at, keyword))


def has_type(schema: JsonSchema, name: str) -> bool:
    written = schema.get("type")
    return name in written if isinstance(written, list) else written == name


def properties_of(schema: JsonSchema) -> dict[str, Any]:
    written = schema.get("properties")
    return written if isinstance(written, dict) else {}


def optional_properties(schema: JsonSchema) -> list[str]:
    required = {name for _, name in children(schema.get("required")) if isinstance(name, str)}
    return [name for name in properties_of(schema) if name not in required]


def root_is_object(schema: JsonSchema) -> Iterator[SchemaFault]:
    if schema.get("type") != "object":
        yield SchemaFault(
            ("type",), "is not 'object'", "Give the schema type: object, with the values as its properties."
        )


def not_at_root(*keywords: str) -> SchemaRule:
    hint = "Move it into a property, or list the properties of all alternatives."
    return lambda schema: (
        SchemaFault((each,), "is at the top of the schema", hint) for each in keywords if each in schema
    )


def arrays_have_items(root: JsonSchema) -> Iterator[SchemaFault]:
    for at, schema in walk(root):
        if has_type(schema, "array") and "items" not in schema:
            yield SchemaFault(at, "is an array without items", "Say what it holds, such as items: {type: string}.")


def only_keywords(keywords: frozenset[str], formats: frozenset[str] | None = None) -> SchemaRule:
    """Returns a rule that allows only these constraints and, if any are given, only these formats."""
    refused = _CONSTRAINTS - keywords

    def rule(root: JsonSchema) -> Iterator[SchemaFault]:
        for at, schema in walk(root):
            yield from (SchemaFault((*at, each), "cannot be enforced", _REMOVE) for each in schema if each in refused)
            if formats and isinstance(format := schema.get("format"), str) and format not in formats:
                yield SchemaFault((*at, "format"), f"is {shown(format)}, which cannot be enforced", _REMOVE)

    return rule


def closed_and_typed(root: JsonSchema) -> Iterator[SchemaFault]:
    """Requires what constrained decoding needs: a type for each value, and a name for each key."""
    for at, schema in walk(root):
        untyped = [at] if _TYPING.isdisjoint(schema) else []
        untyped += [(*at, "properties", name) for name, each in properties_of(schema).items() if type(each) is bool]
        if isinstance(schema.get("items"), bool | list):
            untyped.append((*at, "items"))
        yield from (SchemaFault(place, "has no type", "Give it one.") for place in untyped)
        if (has_type(schema, "object") or "properties" in schema) and schema.get("additionalProperties") is not False:
            yield SchemaFault(at, "allows other properties", "Set additionalProperties: false.")
        if "$ref" in schema and _definition_named(schema["$ref"]) is None:
            yield SchemaFault((*at, "$ref"), "names no definition", "Move its target to $defs, and write #/$defs/NAME.")


def plain_patterns(*refused: str) -> SchemaRule:
    """Returns a rule against the parts of regular expressions that a decoder lacks, as `_PATTERN_PARTS` names them."""

    def rule(root: JsonSchema) -> Iterator[SchemaFault]:
        for at, schema in walk(root):
            if isinstance(pattern := schema.get("pattern"), str):
                for part in dict.fromkeys(match.lastgroup for match in _PATTERN_PARTS.finditer(pattern)):
                    if part in refused:
                        what = f"has a {part.replace('_', ' ')}, which cannot be enforced"
                        yield SchemaFault((*at, "pattern"), what, "Write the pattern without it.")

    return rule


def enforceable_values(root: JsonSchema) -> Iterator[SchemaFault]:
    """Requires that choices are simple values, and that each name in the schema leads to something."""
    for at, schema in walk(root):
        for key, values in (("enum", schema.get("enum")), ("const", [schema.get("const")])):
            if values == [] or any(isinstance(value, dict | list) for _, value in children(values)):
                yield SchemaFault((*at, key), "is empty, or holds an object or an array", "List simple values.")
        target = _definition_named(schema.get("$ref"))
        if target and target[1] not in dict(children(root.get(str(target[0])))):
            yield SchemaFault((*at, "$ref"), "names a definition that is missing", "Add it to $defs.")


def no_recursion(root: JsonSchema) -> Iterator[SchemaFault]:
    uses: dict[KeyPath, dict[KeyPath, KeyPath]] = {}
    for at, schema in walk(root):
        if (target := _definition_named(schema.get("$ref"))) is not None:
            uses.setdefault(at[:2] if at and at[0] in _DEFINITIONS else (), {})[target] = (*at, "$ref")
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        target, user = error.args[1][:2]
        yield SchemaFault(uses[user][target], "makes the schema recursive", "Write the levels out to a fixed depth.")


def _definition_named(ref: Any) -> KeyPath | None:
    match ref.split("/") if isinstance(ref, str) else None:
        case ["#"]:
            return ()
        case ["#", holder, name] if holder in _DEFINITIONS:
            return holder, name.replace("~1", "/").replace("~0", "~")
    return None
