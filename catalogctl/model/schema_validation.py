"""Checks a document against one of the project's JSON Schemas, and says what to change.

jsonschema-rs alone decides whether a document fits, and its own errors are the ones that are reworded here.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import Document, KeyPath, children, is_showable, shown

_SCHEMAS = Path(__file__).parent.parent / "schemas"
_MAX_PROBLEMS = 100
_MAX_VALUES_FOR_ALL_ERRORS = 10_000
# For each type: its name in a message, and how to write it.
_TYPES = {
    "string": ("text", "text, in quotes if it starts with a bracket or has ': ' in it"),
    "object": ("a mapping", "KEY: VALUE pairs, indented below it"),
    "array": ("a list", "a list, such as [a, b], even for one item"),
    "integer": ("a whole number", "a whole number, such as 100"),
    "number": ("a number", "a number, such as 0.5"),
    "boolean": ("true or false", "true or false"),
    "null": ("empty", "nothing after the key"),
}
# For each keyword that sets a limit: what is wrong, and the next step.
_LIMITS = {
    "minimum": ("must be at least {}", "Raise it to {} or more."),
    "maximum": ("must be at most {}", "Lower it to {} or less."),
    "exclusiveMinimum": ("must be above {}", "Raise it above {}."),
    "exclusiveMaximum": ("must be below {}", "Lower it below {}."),
    "minLength": ("must have at least {} character(s)", "Fill it in."),
    "maxLength": ("must have at most {} character(s)", "Shorten it."),
    "minItems": ("must have at least {} item(s)", "Add the missing items."),
    "maxItems": ("must have at most {} item(s)", "Remove all but {}."),
    "minProperties": ("must have at least {} key(s)", "Add the missing keys."),
    "maxProperties": ("must have at most {} key(s)", "Remove all but {}."),
    "uniqueItems": ("lists the same item twice", "Remove the repeat."),
}

# The place of a problem, its cause, and the next step.
_Explanation = tuple[KeyPath, str, str]


class SchemaViolation(NamedTuple):
    """A keyword of a schema that a value does not meet."""

    at: KeyPath
    value: Any
    keyword: str
    # The schema that holds the keyword.
    schema: dict[str, Any]
    # For `anyOf` and `oneOf`, the violations of each alternative.
    alternatives: list[list["SchemaViolation"]]


def schema_problems(schema_name: str, document: Document) -> list[InvalidInput]:
    """Returns all that keeps `document` from fitting schemas/NAME.schema.json, in the order of its lines."""
    schema, validator = _compiled(schema_name)
    if validator.is_valid(document.value):
        return []
    return explain((violation_of(error, schema, document) for error in _errors(validator, document.value)), document)


def without_anchor_holders(schema_name: str, document: Document) -> Document:
    """Returns the document without the unknown keys at its top that only hold mappings for `<<` to merge."""
    if not document.merged or not isinstance(document.value, dict):
        return document
    schema, merged = _compiled(schema_name)[0], set(map(id, document.merged))
    if schema.get("additionalProperties") is not False:
        return document
    kept = {
        key: value
        for key, value in document.value.items()
        if key in schema["properties"] or merged.isdisjoint([id(value), *(id(item) for _, item in children(value))])
    }
    return document.with_keys(kept)


def _errors(validator: Any, value: Any) -> Iterable[Any]:
    """Returns all errors, or for a very large value only the first: jsonschema-rs builds them all at once."""
    values = [value]
    for each in values:
        values += (item for _, item in children(each))
        if len(values) > _MAX_VALUES_FOR_ALL_ERRORS:
            try:
                validator.validate(value)
            except ValueError as first:
                return [first]
    return list(validator.iter_errors(value))


def violation_of(error: Any, root: dict[str, Any], document: Document) -> SchemaViolation:
    """Converts an error that jsonschema-rs gave when it checked `document` against the schema `root`."""
    at = _key_path(error.instance_path, document)
    *schema_path, keyword = error.schema_path
    schema = root
    for step in schema_path:
        schema = schema[step]
    if error.kind.name == "propertyNames":
        return SchemaViolation(at, error.kind.error.instance, "propertyNames", schema, [])
    if error.kind.name == "falseSchema":
        return SchemaViolation(at, error.instance, "false", {}, [])
    branches = error.kind.context if keyword in ("anyOf", "oneOf") else []
    alternatives = [[violation_of(each, root, document) for each in branch] for branch in branches]
    return SchemaViolation(at, error.instance, keyword, schema, alternatives)


def _key_path(steps: list[str | int], document: Document) -> KeyPath:
    """Returns an error's path with the keys as written: jsonschema-rs gives the keys "7" and "007" as the number 7."""
    at: KeyPath = ()
    for step in steps:
        holder = document.get(*at)
        if isinstance(holder, dict) and isinstance(step, int):
            step = next((key for key in holder if re.fullmatch(rf"\+?0*{step}", key)), step)
        at = (*at, step)
    return at


def explain(violations: Iterable[SchemaViolation], document: Document) -> list[InvalidInput]:
    """Returns the violations as errors with a line and a next step, in the order of their lines."""
    explanations: dict[_Explanation, None] = {}
    for explanation in chain.from_iterable(map(_explained, violations)):
        explanations[explanation] = None
        if len(explanations) == _MAX_PROBLEMS:
            break
    problems = [
        InvalidInput(message, path=document.path, line=document.line(at), hint=hint)
        for at, message, hint in explanations
    ]
    return sorted(problems, key=lambda problem: problem.line or 0)


def compile_schema(schema: Any, **options: Any) -> Any:
    """Returns a validator that fetches nothing. Raises ValueError or ReferencingError if the schema is invalid."""
    import jsonschema_rs

    return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch, **options)


def _refuse_to_fetch(uri: str) -> NoReturn:
    """Refuses any URI. Without this retriever, jsonschema-rs would follow a `$ref` to the network or the disk."""
    raise LookupError("only references inside the schema are followed")


def key_name(key_path: KeyPath) -> str:
    """Returns a key path as people write it, such as `tools[1].sandbox`."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step if is_showable(step) and step.isprintable() else '…'}"
        for step in key_path
    )
    return "".join(steps).removeprefix(".") or "the file"


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """Returns a sentence that offers the known name nearest to `name`, or None if none is near."""
    near = nearest_name(name, known)
    return f"Did you mean {shown(near)}?" if near else None


def nearest_name(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known name that is most like `name`, or None if none is as alike as `cutoff`, from 0 to 1."""
    from difflib import SequenceMatcher, get_close_matches

    typed, by_lower_case = name[:200].lower(), {each.lower(): each for each in known}

    def likeness(candidate: str) -> tuple[float, float]:
        # The second number ignores the order of letters. It settles a tie for the name that has two of them swapped.
        matcher = SequenceMatcher(None, candidate, typed)
        return matcher.ratio(), matcher.quick_ratio()

    matches = get_close_matches(typed, by_lower_case, cutoff=cutoff)
    return by_lower_case[max(matches, key=likeness)] if matches else None


@cache
def _compiled(schema_name: str) -> tuple[dict[str, Any], Any]:
    schema = json.loads((_SCHEMAS / f"{schema_name}.schema.json").read_bytes())
    return schema, compile_schema(schema)


def _explained(violation: SchemaViolation) -> Iterator[_Explanation]:
    at, value, keyword, schema, alternatives = violation
    name, advice = key_name(at), schema.get("description")
    wanted: Any = schema.get(keyword)
    if keyword == "propertyNames":
        yield (*at, value), f"the key {shown(value)} is not allowed in {name}", advice or "Rename it."
    elif alternatives and all(alternatives):
        yield from _explained_choice(violation)
    elif keyword == "additionalProperties":
        known = schema.get("properties", {})
        for key in _unknown_keys(value, schema):
            hint = suggestion(key, known) or (f"The keys here are {', '.join(known)}." if known else "Remove it.")
            hint = _place_below(key, known) or hint
            yield (*at, key), f"unknown key {shown(key)}" + (f" in {name}" if at else ""), hint
    elif keyword == "required":
        unknown = _unknown_keys(value, schema) if schema.get("additionalProperties") is False else ()
        misspelt = {nearest_name(key, schema.get("properties", {})) for key in islice(unknown, _MAX_PROBLEMS)}
        for key in wanted:
            if key not in value and key not in misspelt:
                about = schema.get("properties", {}).get(key)
                detail = about.get("description", "") if isinstance(about, dict) else ""
                yield at, f"{name} lacks the key {key!r}", f"Add it. {detail}".strip()
    elif keyword == "type":
        yield _wrong_type(at, [wanted] if isinstance(wanted, str) else wanted, value, advice)
    elif keyword in ("enum", "const"):
        choices = wanted if keyword == "enum" else [wanted]
        texts = [each for each in choices if isinstance(each, str)]
        near = suggestion(value, texts) if isinstance(value, str) else None
        listed = " or ".join(repr(each) if isinstance(each, str) else shown(each) for each in choices)
        yield at, f"{name} must be {listed}, not {shown(value)}", near or advice or f"Write {listed}."
    elif keyword == "pattern":
        yield at, f"{name} cannot be {shown(value)}", advice or f"It must match {wanted}."
    elif keyword in _LIMITS:
        demand, step = (each.format(wanted) for each in _LIMITS[keyword])
        yield at, f"{name} {demand}", advice or step
    elif keyword == "dependentRequired":
        for key, others in wanted.items():
            for other in others:
                if key in value and other not in value:
                    yield (*at, key), f"{name} has {key!r} without {other!r}", f"Add {other!r}."
    else:
        yield at, f"{name} is not allowed as it is", advice or "Change or remove it."


def _place_below(key: str, known: dict[str, Any]) -> str | None:
    """Returns the next step for a key that belongs one level down, as `reasoningEffort` belongs in `sampling`."""
    for holder, schema in known.items():
        for inner in schema.get("properties", ()) if isinstance(schema, dict) else ():
            if key.replace("_", "").lower() in (inner.lower(), f"{holder}.{inner}".lower()):
                return f"Write it as {inner!r}, indented below {holder!r}."
    return None


def _explained_choice(choice: SchemaViolation) -> Iterator[_Explanation]:
    """Explains the alternative of an `anyOf` or `oneOf` that the author most likely meant."""
    at, advice = choice.at, choice.schema.get("description")
    violations = [each for alternative in choice.alternatives for each in alternative]
    if all(each.at == at and each.keyword == "required" for each in violations):
        keys = dict.fromkeys(" with ".join(map(repr, each.schema["required"])) for each in violations)
        yield at, f"{key_name(at)} needs {' or '.join(keys)}", advice or "Add one of them."
        return
    mistyped = [each for each in violations if each.at == at and each.keyword == "type"]
    of_the_right_type = [each for each in choice.alternatives if not any(one in mistyped for one in each)]
    if of_the_right_type:
        # The closest alternative has the fewest violations at this very place, and then the fewest in all.
        for each in min(of_the_right_type, key=lambda found: (sum(one.at == at for one in found), len(found))):
            yield from _explained(each)
        return
    wanted = [each.schema["type"] for each in mistyped]
    types = [name for each in wanted for name in ([each] if isinstance(each, str) else each)]
    yield _wrong_type(at, types, choice.value, advice)


def _wrong_type(at: KeyPath, types: list[str], value: Any, advice: str | None) -> _Explanation:
    wanted = " or ".join(dict.fromkeys(_TYPES[each][0] for each in types if each != "null" or len(types) == 1))
    # A number is not echoed: 2026.10 would show as 2026.1.
    found = {str: "text", int: "a number", float: "a number", type(None): "empty"}.get(type(value)) or shown(value)
    # Where a mapping would do too, the text is a word or an id that the schema's own advice describes.
    if "string" in types and isinstance(value, int | float) and not (value is True and "object" in types and advice):
        advice = "Put it in quotes."
    elif isinstance(value, str) and {"number", "integer"} & {*types}:
        advice = "Write digits and a decimal point, without quotes or a unit."
    elif isinstance(value, str) and "boolean" in types and "object" not in types:
        advice = "Write true or false: yes, no, on and off are text."
    _, example = _TYPES[min(types, key=lambda each: each == "null")]
    return at, f"{key_name(at)} must be {wanted}, but is {found}", advice or f"Write {example}."


def _unknown_keys(value: dict[str, Any], schema: dict[str, Any]) -> Iterator[str]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return (key for key in value if key not in known and not any(re.search(each, key) for each in patterns))
