"""Rewrites an output schema into the subset that Claude enforces, as Anthropic's SDK does before it sends one."""

import json
from copy import deepcopy

from catalogctl.model.definitions import JsonSchema
from catalogctl.request.providers.anthropic import STRICT_RULES
from catalogctl.request.providers.schema_rules import properties_of, walk, words

# These only narrow a value, so the answer keeps its shape without them.
_LIMITS = words(
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format "
    "minItems maxItems uniqueItems minProperties maxProperties"
)


def enforceable_schema(original: JsonSchema) -> JsonSchema | None:
    """Returns a copy whose objects are closed, with its limits in descriptions. None means that this is not enough."""
    root = deepcopy(original)
    for _, schema in list(walk(root)):
        # An object that lists no properties is a free mapping, which could hold nothing once it was closed.
        if properties_of(schema) and schema.get("additionalProperties", True) is True:
            schema["additionalProperties"] = False
        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
    faults = {fault.at for rule in STRICT_RULES for fault in rule(root)}
    for at, schema in list(walk(root)):
        refused = [key for key in schema if key in _LIMITS and (*at, key) in faults]
        if refused:
            limits = json.dumps({key: schema.pop(key) for key in refused}, ensure_ascii=False)
            schema["description"] = f"{schema.get('description', '')}\n\n{limits}".lstrip()
    return None if any(fault for rule in STRICT_RULES for fault in rule(root)) else root
