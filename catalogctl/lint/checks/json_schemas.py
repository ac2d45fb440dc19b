"""Checks that the JSON Schemas which authors write are valid and self-contained."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from catalogctl.lint.finding import Finding
from catalogctl.model.canonical_json import subschemas
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.model.schema_references import pointer_steps
from catalogctl.model.schema_validation import SchemaViolation, compile_schema, explain, key_name
from catalogctl.source.source_file import SourceFile

_PLACES: dict[str, list[tuple[str, ...]]] = {
    "schema": [()],
    "toolset": [("tools", "*", "parameters"), ("tools", "*", "approval", "when")],
    "prompt": [("variables", "*")],
}
_KNOWN_DIALECT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09|draft/2020-12)/schema#?")


def check_json_schemas(source: SourceFile) -> Iterator[Finding]:
    for at, schema in chain.from_iterable(source.document.select(*place) for place in _PLACES[source.kind]):
        if isinstance(schema, dict):
            for error in list(_reference_errors(source, at, schema)) or _keyword_errors(source, at, schema):
                yield Finding.of("schema", error)


def _reference_errors(source: SourceFile, base: KeyPath, root: dict[str, Any]) -> Iterator[InvalidInput]:
    for at, schema in subschemas(root, base):
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef", "$schema"):
            target, where = schema.get(keyword), (*at, keyword)
            if not isinstance(target, str):
                continue
            if keyword == "$schema":
                if not _KNOWN_DIALECT.fullmatch(target):
                    hint = "Remove it, or use https://json-schema.org/draft/2020-12/schema."
                    yield source.error(where, f"{key_name(where)} names no known draft of JSON Schema", hint)
            elif not target.startswith("#"):
                hint = "Copy what it names into $defs, and write #/$defs/NAME."
                yield source.error(where, f"{key_name(where)} points outside its schema", hint)
            elif target.startswith("#/") and not _resolves(root, target):
                message = f"{key_name(where)} points at {shown(target)}, which is not there"
                yield source.error(where, message, "Add it, or correct the path.")


def _resolves(value: Any, pointer: str) -> bool:
    for step in pointer_steps(unquote(pointer)):
        items = value if isinstance(value, dict) else {str(key): item for key, item in children(value)}
        if step not in items:
            return False
        value = items[step]
    return True


def _keyword_errors(source: SourceFile, at: KeyPath, schema: dict[str, Any]) -> list[InvalidInput]:
    """Returns no errors if the schema compiles, since the tool guard and the renderer will compile it the same way."""
    try:
        compile_schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        # The compiler stops at its first fault. The meta-schema gives them all, apart from bad patterns and anchors.
        if errors := explain(_meta_schema_violations(schema, at), source.document):
            return errors
        where = (*at, *getattr(error, "instance_path", ()))
        hint = "Check its patterns, anchors and references."
        return [source.error(where, f"{key_name(where)} is not valid in a JSON Schema", hint)]
    return []


def _meta_schema_violations(schema: dict[str, Any], at: KeyPath) -> Iterator[SchemaViolation]:
    """Yields each keyword of `schema` that its draft of JSON Schema forbids, as the jsonschema library finds them."""
    import jsonschema

    def violation(error: Any) -> SchemaViolation:
        alternatives: dict[int, list[SchemaViolation]] = {}
        for each in error.context:
            alternatives.setdefault(each.relative_schema_path[0], []).append(violation(each))
        where = (*at, *error.absolute_path)
        return SchemaViolation(where, error.instance, error.validator, error.schema, list(alternatives.values()))

    draft: Any = jsonschema.Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        draft = jsonschema.validators.validator_for(schema, default=draft)
    return map(violation, draft(draft.META_SCHEMA).iter_errors(schema))
