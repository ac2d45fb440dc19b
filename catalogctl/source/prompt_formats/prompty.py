"""Reads Prompty's .prompty files, with the older header, the newer one or none."""

import re
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import JsonSchema, Message
from catalogctl.model.document import KeyPath, children, decode_text, parse_document, shown
from catalogctl.model.limits import MAX_FILE_BYTES, MIB
from catalogctl.model.member import Member
from catalogctl.model.validation import key_name
from catalogctl.source.front_matter import parse_text_prompt, trim_start
from catalogctl.source.prompt_formats.compile_templates import read_if_there, read_templates
from catalogctl.source.prompt_formats.header import RULE, PromptHeader, reads_environment
from catalogctl.source.source_file import BundleRequirement, SourceFile, SourceProblem
from catalogctl.templates.role_markers import role_attributes

_BLANK_LINES = re.compile(r"(?:[ \t]*+\n)*+")
_FILE = re.compile(r"\$\{file:(.+)\}", re.IGNORECASE)
_MUSTACHE_SECTION = re.compile(r"\{\{[#^]\w")
_MAX_FILE_REFERENCES = 30
_SYNTAXES = {"jinja2": "jinja", "jinja": "jinja", "mustache": "handlebars"}
_USED_KEYS = ("model", "inputs", "inputSchema", "outputs", "outputSchema", "tools", "template")
_DESCRIPTIVE_KEYS = (
    "$schema",
    "name",
    "displayName",
    "description",
    "authors",
    "tags",
    "version",
    "metadata",
    "kind",
    "id",
)
_MODEL_KEYS = ("id", "provider", "api", "apiType", "connection", "configuration", "options", "parameters", "response")
_UNPUBLISHED_KEYS = ("connection", "sample")
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object")} | {
    "str": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
}
_PROPERTY_KEYS = (
    "kind",
    "type",
    "default",
    "description",
    "required",
    "example",
    "sample",
    "enumValues",
    "is_required",
)


def parse_prompty(source: SourceFile, text: str) -> None:
    if parse_text_prompt(source, text, _BLANK_LINES):
        trim_start(source)
    _inline_files(source)
    get = source.document.get
    places = (("format", "kind"), ("format",), ("type",), ())
    format = next((each for at in places if isinstance(each := get("template", *at), str)), "jinja2")
    if format not in _SYNTAXES:
        raise source.error(("template",), f"the template format {shown(format)} is unknown", "Use jinja2 or mustache.")
    read_templates(source, _SYNTAXES[format], prompty=True)
    if source.problems and _SYNTAXES[format] == "jinja" and _MUSTACHE_SECTION.search(source.passages[0].text):
        source.problems[-1].error.hint = "If this is Mustache, put `template: mustache` in the header."


def build_prompty(source: SourceFile) -> Member:
    header, get = PromptHeader(source), source.document.get
    header.report_unknown_keys((*_USED_KEYS, *_DESCRIPTIVE_KEYS, "sample"))
    header.require_tools("tools")
    _read_model(header)
    thread = _read_inputs(header)
    for key in ("outputs", "outputSchema"):
        if get(key) and get("model", "configuration") and not get("model", "parameters", "response_format"):
            header.report_no_effect((key,), "Under the older header, set model.parameters.response_format.")
        elif get(key) and not get("model", "configuration"):
            header.set_output_schema(_strict_schema({"type": "object", **_fields_of(source, get(key), (key,))}), (key,))
    parser = get("template", "parser", "kind") or get("template", "parser")
    if parser not in (None, "prompty", "prompty.chat", "chat"):
        header.report_no_effect(("template", "parser"), "Messages are split at role lines, as by the parser `prompty`.")
    header.check_text()
    text = source.passages[0].text
    remarks = [(at, "the attributes of this role have no effect here", "Remove them.") for at in role_attributes(text)]
    for image in re.finditer(r"!\[[^\[\]\n]*+\]\(", text):
        remarks.append((image.start(), "this image is sent as its Markdown text", "Send it in the conversation."))
    for offset, message, hint in remarks[:100]:
        warning = source.template_error(0, text.count("\n", 0, offset) + 1, message, hint)
        source.warnings.append(SourceProblem(RULE, warning))
    return header.member((Message("system", text),), dialect="prompty", thread=thread)


def _inline_files(source: SourceFile) -> None:
    """Replaces each `${file:…}` value in the header with that file's content."""
    waiting: list[tuple[KeyPath, Any]] = [((), source.document.value)]
    count = size = 0
    for at, holder in waiting:
        for key, value in list(children(holder)):
            where = (*at, key)
            if isinstance(value, str) and (reference := _FILE.fullmatch(value)):
                data = read_if_there(source, reference[1])
                count, size = count + 1, size + len(data or b"")
                if count > _MAX_FILE_REFERENCES or size > MAX_FILE_BYTES:
                    limit = f"{_MAX_FILE_REFERENCES} files and {MAX_FILE_BYTES // MIB} MiB"
                    raise source.error(where, f"the header's files are past the limit of {limit}", "Take in fewer.")
                if any(step in _UNPUBLISHED_KEYS for step in where):
                    continue
                if data is None:
                    raise source.error(where, f"there is no file {shown(reference[1])}", "Put it beside the prompt.")
                path = source.path_beside(reference[1])
                structured = path.endswith((".json", ".yaml", ".yml"))
                value = parse_document(data, path).value if structured else decode_text(data, path).rstrip("\n")
                holder[key] = value
            if isinstance(value, dict | list) and len(where) < 20:
                waiting.append((where, value))


def _read_model(header: PromptHeader) -> None:
    get = header.source.document.get
    header.report_unknown_keys(_MODEL_KEYS, "model")
    older = (("model", "configuration", key) for key in ("name", "model", "azure_deployment"))
    for at in (("model",), ("model", "id"), *older):
        if isinstance(name := get(*at), str) and not reads_environment(name):
            header.details.requirements.append(BundleRequirement("model", name, at))
            break
    else:
        if get("model", "id") or get("model", "configuration"):
            header.details.requirements.append(BundleRequirement("model", None, ("model",)))
    for at in (("model", "api"), ("model", "apiType")):
        if get(*at) not in (None, "chat", "responses", "agent"):
            header.report_no_effect(at, "Only chat requests are built; render the text and call that API yourself.")
    header.read_options("model", "options")
    header.read_options("model", "parameters")


def _read_inputs(header: PromptHeader) -> str | None:
    """Declares the variables, and returns the name of the thread, if there is one."""
    source, thread = header.source, None
    key = "inputs" if source.document.get("inputs") else "inputSchema"
    needs = header.details.outline.needs()
    for name, item, at in _properties(source, source.document.get(key), (key,)):
        if _kind_of(item) == "thread":
            if thread:
                raise source.error(at, "a prompt has one conversation, and this is a second thread", "Keep one.")
            thread = name
            continue
        if _kind_of(item) in ("image", "file", "audio"):
            header.warn(at, f"the input {shown(name)} goes in as text", "Send media in the conversation.")
        schema = _schema_of(source, item, at)
        if item.get("type") == "object" and "properties" not in schema:
            del schema["type"]  # Under the older header it stands for lists and text as well.
        default = item.get("default")
        if reads_environment(default):
            header.report_no_effect((*at, "default"), "Write the value out: the environment is never read.")
            default = None
        samples = (default, item.get("example"), item.get("sample"), source.document.get("sample", name))
        fits = header.validator(schema, at).is_valid
        if not all(fits(each) for each in samples if each is not None and not _FILE.fullmatch(str(each))):
            message = f"the input {shown(name)} is not checked, since its own default or sample does not fit its type"
            header.warn(at, message, "Correct one of the two.")
            schema = {}
        required = item.get("required", item.get("is_required", needs.get(name, False)))
        header.declare(name, schema if default is None else schema | {"default": default}, bool(required), at)
    header.declare_used_variables(skip=thread)
    return thread


def _properties(source: SourceFile, written: Any, at: KeyPath) -> Iterator[tuple[str, dict[str, Any], KeyPath]]:
    """Yields inputs or outputs from a list of named properties, a mapping by name, or a mapping to examples."""
    is_wrapped = isinstance(written, dict) and written.keys() <= {"properties", "strict", "examples", "type"}
    if is_wrapped and isinstance(inner := written.get("properties"), dict | list) and not _is_property(inner):
        written, at = inner, (*at, "properties")
    for key, item in children(written):
        name: Any = key
        if isinstance(key, int):
            name = item.get("name") if isinstance(item, dict) else item
        if not isinstance(name, str):
            raise source.error((*at, key), f"{key_name((*at, key))} has no name", "Add `name`.")
        yield name, item if _is_property(item) else {}, (*at, key)


def _kind_of(item: dict[str, Any]) -> str:
    return str(item.get("kind", item.get("type"))).lower()


def _schema_of(source: SourceFile, item: dict[str, Any], at: KeyPath) -> JsonSchema:
    kind = _TYPES.get(_kind_of(item))
    schema: JsonSchema = {}
    if kind:
        schema["type"] = [kind, "null"] if item.get("nullable") else kind
    if isinstance(item.get("description"), str):
        schema["description"] = item["description"]
    if values := item.get("enumValues", item.get("enum")):
        schema["enum"] = [*values, None] if item.get("nullable") and isinstance(values, list) else values
    if isinstance(items := item.get("items"), dict):
        schema["items"] = _schema_of(source, items, (*at, "items"))
    if item.get("properties"):
        schema |= _fields_of(source, item["properties"], (*at, "properties"))
    for keyword in ("oneOf", "anyOf"):
        if choices := [(key, each) for key, each in children(item.get(keyword)) if isinstance(each, dict)]:
            schema[keyword] = [_schema_of(source, each, (*at, keyword, key)) for key, each in choices]
    return schema


def _fields_of(source: SourceFile, written: Any, at: KeyPath) -> JsonSchema:
    found = list(_properties(source, written, at))
    required = [name for name, item, _ in found if item.get("required") is True]
    schemas = {name: _schema_of(source, item, where) for name, item, where in found}
    return {"properties": schemas, **({"required": required} if required else {})}


def _strict_schema(schema: JsonSchema) -> JsonSchema:
    """Returns the schema as Prompty sends it: every field is required, optional ones allow null, and no others."""
    schema = dict(schema)
    if "items" in schema:
        schema["items"] = _strict_schema(schema["items"])
    if "properties" in schema:
        fields = {name: _strict_schema(each) for name, each in schema["properties"].items()}
        for name, each in fields.items():
            if name not in schema.get("required", ()) and isinstance(each.get("type"), str):
                each["type"] = [each["type"], "null"]
                if isinstance(each.get("enum"), list):
                    each["enum"] = [*each["enum"], None]
        schema |= {"properties": fields, "required": list(fields), "additionalProperties": False}
    return schema


def _is_property(item: Any) -> bool:
    return isinstance(item, dict) and any(key in item for key in _PROPERTY_KEYS)
