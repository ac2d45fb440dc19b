"""Turns each operation of an OpenAPI 3 description into a tool, with one schema for its parameters and its body."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from catalogctl.model.definitions import JsonSchema
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.openapi_schemas import OpenApiDocument, OperationSchemas
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import argument_name, checked_name, unique_names
from catalogctl.source.importers.schema_repair import NotImportable
from catalogctl.source.importers.tools import FoundTool, ToolParts

_SAFE_METHODS = ("get", "head", "options", "trace", "query")
_METHODS = (*_SAFE_METHODS, "put", "post", "delete", "patch")
# The specification has parameters of these names ignored.
_RESERVED_HEADERS = ("accept", "content-type", "authorization")
_OPERATOR = re.compile(r"[<>!]=|[<>!~]")
_OPERATOR_WORDS = {
    "<": "less_than",
    ">": "more_than",
    "<=": "at_most",
    ">=": "at_least",
    "!=": "not",
    "!": "not",
    "~": "like",
}
_WORDS_FOR_TIMES = {"<": "before", ">": "after", "<=": "until", ">=": "since"}
_NAME_OF_A_TIME = re.compile(r"date|time|day|created|updated", re.IGNORECASE)
_FLAT_BODY = frozenset({"type", "properties", "required", "title", "description", "examples"})


class _OperationArgument(NamedTuple):
    name: str
    place: str
    schema: Any
    required: bool


def is_openapi(root: InputNode) -> bool:
    return isinstance(root.first("openapi", "swagger").value, str | int | float)


def find_operations(root: InputNode, notes: Notes) -> Iterator[FoundTool]:
    if not re.match(r"3(\.[012](\.|$)|$)", str(root["openapi"].value)):
        raise root.first("openapi", "swagger").error(
            "this is not OpenAPI 3.0, 3.1 or 3.2", "Convert it first; swagger2openapi converts Swagger 2.0."
        )
    if not isinstance(root["paths"].value, dict | None):
        raise root["paths"].error("paths is not a mapping", "Write each path as a key.")
    api = OpenApiDocument(root)
    if root["webhooks"].value:
        notes.left_out("webhooks, which are calls that the API makes")
    if root["paths"].value:
        notes.left_out("servers, security and responses: a tool's handler makes the HTTP call")
    for written in root["paths"].children():
        path = str(written.at[-1])
        if path.startswith("x-"):
            continue
        try:
            item = api.followed(written)
        except NotImportable as reason:
            notes.left_out(f"the path {safe_list([path])}: {reason}")
            continue
        operations = [each for each in item.children() if each.at[-1] in _METHODS]
        for operation in (*operations, *item["additionalOperations"].children()):
            if not isinstance(operation.value, dict):
                raise operation.error("this operation is not a mapping", "Correct or remove it.")
            route = f"{str(operation.at[-1]).upper()} {path}"
            default_name = "_".join(re.findall(r"\w+", f"{str(operation.at[-1]).lower()} {path}"))
            checked_name(operation.with_value(route), "path")
            name = checked_name(
                operation.with_value(operation["operationId"].text.strip() or default_name), "operation"
            )
            tags = (f"tag:{tag.text}" for tag in operation["tags"].children())
            yield FoundTool(name, operation, partial(_tool_parts, api, item, operation, route), (route, *tags))


def _tool_parts(api: OpenApiDocument, item: InputNode, operation: InputNode, route: str, notes: Notes) -> ToolParts:
    if not operation["operationId"].text.strip():
        notes.changed("it has no operationId, so it is named after its method and path")
    if operation["deprecated"].value:
        notes.review("the operation is deprecated")
    if operation["callbacks"].value:
        notes.left_out("callbacks")
    parameters = _parameters(api, item, operation, notes)
    body = api.followed(operation["requestBody"])
    media_type, body_schema = _content(api, body, notes)
    if body_schema["$ref"].value and len(body_schema.value) == 1:
        # The body is inlined even if it is circular, so that its fields can be arguments.
        body_schema = api.target(body_schema["$ref"].value, body_schema)
    roots = [_schema_of(api, parameter, notes) for parameter in parameters]
    schemas = OperationSchemas(api, operation, [*roots, body_schema], notes)

    arguments = [
        _OperationArgument(
            parameter["name"].text,
            parameter["in"].text,
            _with_description(schemas.schema(root.value), parameter),
            parameter["required"].value is True or parameter["in"].text == "path",
        )
        for parameter, root in zip(parameters, roots, strict=True)
    ]
    named = {argument.name for argument in arguments if argument.place == "path"}
    for name in dict.fromkeys(re.findall(r"\{([^{}]+)\}", route)):
        if name not in named:
            arguments.append(_OperationArgument(name, "path", {"type": "string"}, True))
            notes.changed(f"{safe_list([name])} is in the path but was not declared, so it is a string")
    closed = False
    if media_type:
        converted = schemas.schema(body_schema.value)
        fields = _body_arguments(converted, body, arguments)
        closed = fields is not None and converted.get("additionalProperties") is False
        whole = _OperationArgument(
            "body", "request", _with_description(converted, body), body["required"].value is True
        )
        arguments += [whole] if fields is None else fields

    names = _argument_names(arguments, notes)
    schema: JsonSchema = {
        "type": "object",
        "properties": {name: _with_original_name(name, each) for name, each in zip(names, arguments, strict=True)},
    }
    if required := [name for name, argument in zip(names, arguments, strict=True) if argument.required]:
        schema["required"] = required
    if closed:
        schema["additionalProperties"] = False
    if definitions := schemas.definitions():
        schema["$defs"] = definitions
    method = route.partition(" ")[0]
    suggestion = f"the method {method} suggests {'read' if method.lower() in _SAFE_METHODS else 'write or higher'}"
    return ToolParts(
        _summary(operation) or _summary(item) or route,
        schema,
        suggestion,
        _handler_comment(route, media_type, names, arguments),
    )


def _parameters(api: OpenApiDocument, item: InputNode, operation: InputNode, notes: Notes) -> list[InputNode]:
    """Returns the parameters of the path and the operation. It drops credentials, which a model must never send."""
    schemes = api.root["components"]["securitySchemes"].children()
    reserved = {_parameter_key(scheme) for scheme in schemes if scheme["type"].text == "apiKey"}
    reserved |= {("header", name) for name in _RESERVED_HEADERS}
    parameters = {}
    for written in (*item["parameters"].children(), *operation["parameters"].children()):
        api.count_steps(8, written)
        parameter = api.followed(written)
        if not (parameter["name"].text and parameter["in"].text):
            raise parameter.error("this parameter lacks its name or its in", "Add it, or use --skip.")
        if _parameter_key(parameter) in reserved:
            notes.left_out(f"the parameter {safe_list([parameter['name'].text])}, which is the handler's to send")
        else:
            parameters[_parameter_key(parameter)] = parameter
    return list(parameters.values())


def _parameter_key(parameter: InputNode) -> tuple[str, str]:
    place, name = parameter["in"].text, parameter["name"].text
    return place, name.lower() if place == "header" else name


def _schema_of(api: OpenApiDocument, parameter: InputNode, notes: Notes) -> InputNode:
    return parameter["schema"] if "schema" in parameter.value else _content(api, parameter, notes)[1]


def _content(api: OpenApiDocument, holder: InputNode, notes: Notes) -> tuple[str | None, InputNode]:
    """Returns the media type that suits a model best, and its schema."""
    offered = {str(each.at[-1]): each for each in holder["content"].children()}
    if not offered:
        return None, holder["content"].with_value(None)
    chosen = min(offered, key=lambda name: (not re.search(r"[/+]json\b", name), "form" not in name))
    if len(offered) > 1:
        notes.left_out(f"the media types other than {safe_list([chosen])}")
    media = api.followed(offered[chosen])
    if media["schema"].value is not None:
        return chosen, media["schema"]
    # The new schema is stored in the media type's mapping, because references are cached by their schema's `id()`.
    if media["itemSchema"].value is not None:
        return chosen, media.with_value(
            media.value.setdefault("schema", {"type": "array", "items": media["itemSchema"].value})
        )
    return chosen, media.with_value(None if "json" in chosen or "form" in chosen else "string")


def _body_arguments(
    schema: Any, body: InputNode, parameters: list[_OperationArgument]
) -> list[_OperationArgument] | None:
    """Returns the body's fields as arguments, or None if they would clash or change their meaning."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return None
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (properties and isinstance(properties, dict) and isinstance(required, list)):
        return None
    taken = {argument_name(parameter.name) for parameter in parameters}
    fits = (
        all(key in _FLAT_BODY or (key == "additionalProperties" and value is False) for key, value in schema.items())
        and all(name not in taken and name == argument_name(name) for name in properties)
        and all(str(name) in properties for name in required)
        and (body["required"].value is True or not required)
    )
    if not fits:
        return None
    return [_OperationArgument(name, "body", item, name in required) for name, item in properties.items()]


def _argument_names(arguments: list[_OperationArgument], notes: Notes) -> list[str]:
    counts = Counter(argument.name for argument in arguments)
    wanted = [f"{each.place}_{_in_words(each)}" if counts[each.name] > 1 else _in_words(each) for each in arguments]
    names = unique_names(wanted, argument_name, "_")
    for name, argument in zip(names, arguments, strict=True):
        if name != argument.name:
            notes.changed(
                f"{safe_list([argument.name])} in the {safe_list([argument.place])} is now {safe_list([name])}"
            )
    return names


def _in_words(argument: _OperationArgument) -> str:
    """Returns an argument's name with words for its comparison signs, such as `Day_before` for `Day<`."""
    format = argument.schema.get("format") if isinstance(argument.schema, dict) else None
    is_time = _NAME_OF_A_TIME.search(f"{argument.name} {format or ''}")
    words = _OPERATOR_WORDS | _WORDS_FOR_TIMES if is_time else _OPERATOR_WORDS
    spelled = _OPERATOR.sub(lambda sign: f" {words[sign[0]]} ", argument.name)
    return argument.name if spelled == argument.name else argument_name(spelled)


def _with_original_name(name: str, argument: _OperationArgument) -> Any:
    """Returns an argument's schema. If its new name says less than the API's did, the description gives that one."""
    says_as_much = re.findall(r"[^\W_]+", name.removeprefix(f"{argument.place}_")) == re.findall(
        r"[^\W_]+", argument.name
    )
    if name == argument.name or says_as_much or not isinstance(argument.schema, dict):
        return argument.schema
    description = f"{argument.schema.get('description', '')}\n\nThe API calls this `{argument.name}`."
    return argument.schema | {"description": description.lstrip()}


def _with_description(schema: Any, holder: InputNode) -> Any:
    text = holder["description"].text.strip()
    return schema | {"description": text} if text and isinstance(schema, dict) else schema


def _summary(node: InputNode) -> str:
    texts = (node[key].text.strip() for key in ("summary", "description"))
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _handler_comment(route: str, media_type: str | None, names: list[str], arguments: list[_OperationArgument]) -> str:
    """Returns the comment that tells a handler's author where each argument goes in the HTTP request."""
    places: dict[str, list[str]] = {}
    for name, argument in zip(names, arguments, strict=True):
        place = {"body": f"fields of the {media_type} body", "request": f"the {media_type} body"}.get(argument.place)
        renamed = name != argument.name and not place
        places.setdefault(place or argument.place, []).append(f"{name} as {argument.name}" if renamed else name)
    return "; ".join([route, *(f"{place} ({', '.join(each)})" for place, each in places.items())])
