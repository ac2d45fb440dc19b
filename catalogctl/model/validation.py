"""Checks a document against one of the project's JSON Schemas, and says what to change."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from catalogctl.model.document import Document, KeyPath, is_showable, shown
from catalogctl.model.errors import InvalidInput

_SCHEMAS = Path(__file__).parent.parent / "schemas"
_MAX_PROBLEMS = 100
_TYPE_NAMES = {
    "string": "text",
    "object": "a mapping",
    "array": "a list",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "empty",
}
_EXAMPLES = {
    "string": "text, in quotes if it starts with a bracket or has ': ' in it",
    "object": "KEY: VALUE pairs, indented below it",
    "array": "a list, such as [a, b], even for one item",
    "integer": "a whole number, such as 100",
    "number": "a number, such as 0.5",
    "boolean": "true or false",
    "null": "nothing after the key",
}
# What is wrong, and the next step.
_DEMANDS = {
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

# Where, what is wrong there, and the next step.
_Explanation = tuple[KeyPath, str, str]


def schema_problems(schema_name: str, document: Document) -> list[InvalidInput]:
    """All that keeps `document` from fitting schemas/NAME.schema.json, in the order of its lines."""
    schema, validator = _compiled(schema_name)
    if validator.is_valid(document.value):
        return []
    # The two validators could disagree; an invalid file must never come back without a problem.
    return explain(schema, document) or [
        InvalidInput(
            f"{key_name(at)} is not valid",
            path=document.path,
            line=document.line(at),
            hint=f"Compare it with {schema_name}.schema.json.",
        )
        for at in [tuple(next(validator.iter_errors(document.value)).instance_path)]
    ]


def explain(schema: dict[str, Any], document: Document, at: KeyPath = ()) -> list[InvalidInput]:
    """Why the value at `at` does not fit `schema`."""
    import jsonschema
    from referencing import Registry

    base = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    strict = jsonschema.validators.extend(base, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    # An empty registry has no way to fetch.
    errors = strict(schema, registry=Registry()).iter_errors(document.get(*at))
    explanations = dict.fromkeys(islice((each for error in errors for each in _explained(error, at)), _MAX_PROBLEMS))
    problems = [
        InvalidInput(message, path=document.path, line=document.line(where), hint=hint)
        for where, message, hint in explanations
    ]
    return sorted(problems, key=lambda problem: problem.line or 0)


def refuse_to_fetch(uri: str) -> NoReturn:
    """A retriever for jsonschema-rs, which would otherwise follow a `$ref` to the network or the disk."""
    raise LookupError("only references inside the schema are followed")


def key_name(key_path: KeyPath) -> str:
    """A key path as people write it, such as `tools[1].sandbox`."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step if is_showable(step) and step.isprintable() else '…'}"
        for step in key_path
    )
    return "".join(steps).removeprefix(".") or "the file"


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """A sentence that offers the known name nearest to `name`, if one is near."""
    near = _nearest(name, known)
    return f"Did you mean {shown(near)}?" if near else None


def _nearest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_lower_case = {each.lower(): each for each in known}
    matches = get_close_matches(name[:200].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


@cache
def _compiled(schema_name: str) -> tuple[dict[str, Any], Any]:
    import jsonschema_rs

    schema = json.loads((_SCHEMAS / f"{schema_name}.schema.json").read_bytes())
    return schema, jsonschema_rs.validator_for(schema, retriever=refuse_to_fetch)


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    # Python's `$` also matches before a final newline; JSON Schema's does not.
    if isinstance(instance, str) and not re.search(re.sub(r"(?<!\\)\$(?=[|)]|\Z)", r"\\Z", pattern), instance):
        yield ValidationError("no match")


def _explained(error: Any, base: KeyPath) -> Iterator[_Explanation]:
    at: KeyPath = (*base, *error.absolute_path)
    keyword, wanted, value = error.validator, error.validator_value, error.instance
    schema = error.schema if isinstance(error.schema, dict) else {}
    name, advice = key_name(at), schema.get("description")
    if "propertyNames" in list(error.schema_path)[-2:]:
        yield (*at, value), f"the key {shown(value)} is not allowed in {name}", advice or "Rename it."
    elif keyword in ("anyOf", "oneOf") and error.context:
        yield from _explained_choice(error, base)
    elif keyword == "additionalProperties":
        known = schema.get("properties", {})
        for key in _unknown_keys(value, schema):
            hint = suggestion(key, known) or (f"The keys here are {', '.join(known)}." if known else "Remove it.")
            yield (*at, key), f"unknown key {shown(key)}" + (f" in {name}" if at else ""), hint
    elif keyword == "required":
        unknown = _unknown_keys(value, schema) if schema.get("additionalProperties") is False else ()
        misspelt = {_nearest(key, schema.get("properties", {})) for key in islice(unknown, _MAX_PROBLEMS)}
        for key in wanted:
            if key not in value and key not in misspelt:
                about = schema.get("properties", {}).get(key)
                detail = about.get("description", "") if isinstance(about, dict) else ""
                yield at, f"{name} lacks the key {key!r}", f"Add it. {detail}".strip()
    elif keyword == "type":
        yield _wrong_type(at, [wanted] if isinstance(wanted, str) else wanted, value, advice)
    elif keyword in ("enum", "const"):
        choices = wanted if keyword == "enum" else [wanted]
        near = isinstance(value, str) and suggestion(value, (each for each in choices if isinstance(each, str)))
        listed = " or ".join(repr(each) if isinstance(each, str) else shown(each) for each in choices)
        yield at, f"{name} must be {listed}, not {shown(value)}", near or advice or f"Write {listed}."
    elif keyword == "pattern":
        yield at, f"{name} cannot be {shown(value)}", advice or f"It must match {wanted}."
    elif keyword in _DEMANDS:
        demand, step = (each.format(wanted) for each in _DEMANDS[keyword])
        yield at, f"{name} {demand}", advice or step
    elif keyword == "dependentRequired":
        for key, others in wanted.items():
            for other in others:
                if key in value and other not in value:
                    yield (*at, key), f"{name} has {key!r} without {other!r}", f"Add {other!r}."
    else:
        yield at, f"{name} is not allowed as it is", advice or "Change or remove it."


def _explained_choice(error: Any, base: KeyPath) -> Iterator[_Explanation]:
    """Explains the alternative that the author most likely meant."""
    at: KeyPath = (*base, *error.absolute_path)
    advice = error.schema.get("description")
    branches: dict[int, list[Any]] = {}
    for each in error.context:
        branches.setdefault(each.relative_schema_path[0] if each.relative_schema_path else -1, []).append(each)
    here = [each for each in error.context if not each.relative_path]
    if len(here) == len(error.context) and all(each.validator == "required" for each in here):
        keys = dict.fromkeys(" with ".join(map(repr, each.validator_value)) for each in here)
        yield at, f"{key_name(at)} needs {' or '.join(keys)}", advice or "Add one of them."
        return
    mistyped = [each for each in here if each.validator == "type"]
    fitting = [errors for errors in branches.values() if not any(each in mistyped for each in errors)]
    if fitting:
        for each in min(fitting, key=lambda errors: (sum(one in here for one in errors), len(errors))):
            yield from _explained(each, base)
        return
    wanted = [each.validator_value for each in mistyped]
    types = [name for each in wanted for name in ([each] if isinstance(each, str) else each)]
    yield _wrong_type(at, types, error.instance, advice)


def _wrong_type(at: KeyPath, types: list[str], value: Any, advice: str | None) -> _Explanation:
    wanted = " or ".join(dict.fromkeys(_TYPE_NAMES[each] for each in types if each != "null" or len(types) == 1))
    # A number is not echoed: 2026.10 would show as 2026.1.
    found = {str: "text", int: "a number", float: "a number", type(None): "empty"}.get(type(value)) or shown(value)
    if "string" in types and isinstance(value, int | float):
        advice = "Put it in quotes."
    elif isinstance(value, str) and {"number", "integer"} & {*types}:
        advice = "Write digits and a decimal point, without quotes or a unit."
    elif isinstance(value, str) and "boolean" in types and "object" not in types:
        advice = "Write true or false: yes, no, on and off are text."
    example = _EXAMPLES[min(types, key=lambda each: each == "null")]
    return at, f"{key_name(at)} must be {wanted}, but is {found}", advice or f"Write {example}."


def _unknown_keys(value: dict[str, Any], schema: dict[str, Any]) -> Iterator[str]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return (key for key in value if key not in known and not any(re.search(each, key) for each in patterns))
