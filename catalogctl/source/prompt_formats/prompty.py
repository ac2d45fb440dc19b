"""Prompty's .prompty files, with the older header, the newer one or none."""

import posixpath
import re
from typing import Any

from catalogctl.model.definitions import Message
from catalogctl.model.document import KeyPath, children, decode_text, parse_document, shown
from catalogctl.model.limits import MAX_FILE_BYTES, MIB
from catalogctl.model.member import Member
from catalogctl.source.prompt_formats.header import RULE, Header, reads_environment
from catalogctl.source.prompt_formats.prompty_properties import closed, fields_of, kind_of, properties, schema_of
from catalogctl.source.prompt_formats.reading import Wish, error_in
from catalogctl.source.prompt_formats.templates import read_if_there, read_templates
from catalogctl.source.prompts import parse_text_prompt, trim_start
from catalogctl.source.source_file import Problem, SourceFile
from catalogctl.templates.role_markers import role_attributes

_BLANK_LINES = re.compile(r"(?:[ \t]*+\n)*+")
_FILE = re.compile(r"\$\{file:(.+)\}", re.IGNORECASE)
_MUSTACHE_SECTION = re.compile(r"\{\{[#^]\w")
_MAX_FILE_REFERENCES = 30
_SYNTAXES = {"jinja2": "jinja", "jinja": "jinja", "mustache": "handlebars"}
_READ = ("model", "inputs", "inputSchema", "outputs", "outputSchema", "tools", "template")
_DESCRIPTIVE = ("$schema", "name", "displayName", "description", "authors", "tags", "version", "metadata", "kind", "id")
_MODEL_KEYS = ("id", "provider", "api", "apiType", "connection", "configuration", "options", "parameters", "response")
_UNSERVED = ("connection", "sample")


def parse_prompty(source: SourceFile, text: str) -> None:
    if parse_text_prompt(source, text, _BLANK_LINES):
        trim_start(source)
    _take_in_files(source)
    get = source.document.get
    places = (("format", "kind"), ("format",), ("type",), ())
    format = next((each for at in places if isinstance(each := get("template", *at), str)), "jinja2")
    if format not in _SYNTAXES:
        raise source.error(("template",), f"the template format {shown(format)} is unknown", "Use jinja2 or mustache.")
    read_templates(source, _SYNTAXES[format], prompty=True)
    if source.problems and _SYNTAXES[format] == "jinja" and _MUSTACHE_SECTION.search(source.passages[0].text):
        source.problems[-1].error.hint = "If this is Mustache, put `template: mustache` in the header."


def build_prompty(source: SourceFile) -> Member:
    header, get = Header(source), source.document.get
    header.report_others((*_READ, *_DESCRIPTIVE, "sample"))
    header.wish_tools("tools")
    _read_model(header)
    thread = _read_inputs(header)
    for key in ("outputs", "outputSchema"):
        if get(key) and get("model", "configuration") and not get("model", "parameters", "response_format"):
            header.report((key,), "Under the older header, set model.parameters.response_format.")
        elif get(key) and not get("model", "configuration"):
            header.take_output_schema(closed({"type": "object", **fields_of(source, get(key), (key,))}), (key,))
    if (get("template", "parser", "kind") or get("template", "parser")) not in (
        None,
        "prompty",
        "prompty.chat",
        "chat",
    ):
        header.report(("template", "parser"), "Messages are split at role lines, as by the parser `prompty`.")
    header.check_text()
    text = source.passages[0].text
    remarks = [(at, "the attributes of this role have no effect here", "Remove them.") for at in role_attributes(text)]
    for image in re.finditer(r"!\[[^\[\]\n]*+\]\(", text):
        remarks.append((image.start(), "this image is sent as its Markdown text", "Send it in the conversation."))
    for offset, message, hint in remarks[:100]:
        source.notes.append(Problem(RULE, error_in(source, 0, text.count("\n", 0, offset) + 1, message, hint)))
    return header.member((Message("system", text),), dialect="prompty", thread=thread)


def _take_in_files(source: SourceFile) -> None:
    """Puts each `${file:…}` value's content in its place."""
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
                if any(step in _UNSERVED for step in where):
                    continue
                if data is None:
                    raise source.error(where, f"there is no file {shown(reference[1])}", "Put it beside the prompt.")
                path = posixpath.normpath(posixpath.join(posixpath.dirname(source.path), reference[1]))
                structured = path.endswith((".json", ".yaml", ".yml"))
                value = parse_document(data, path).value if structured else decode_text(data, path).rstrip("\n")
                holder[key] = value
            if isinstance(value, dict | list) and len(where) < 20:
                waiting.append((where, value))


def _read_model(header: Header) -> None:
    get = header.source.document.get
    header.report_others(_MODEL_KEYS, "model")
    older = (("model", "configuration", key) for key in ("name", "model", "azure_deployment"))
    for at in (("model",), ("model", "id"), *older):
        if isinstance(name := get(*at), str) and not reads_environment(name):
            header.reading.wishes.append(Wish("model", name, at))
            break
    else:
        if get("model", "id") or get("model", "configuration"):
            header.reading.wishes.append(Wish("model", None, ("model",)))
    for at in (("model", "api"), ("model", "apiType")):
        if get(*at) not in (None, "chat", "responses", "agent"):
            header.report(at, "Only chat requests are built; render the text and call that API yourself.")
    header.take_options("model", "options")
    header.take_options("model", "parameters")


def _read_inputs(header: Header) -> str | None:
    """Declares the variables, and returns the name of the thread, if there is one."""
    source, thread = header.source, None
    key = "inputs" if source.document.get("inputs") else "inputSchema"
    needs = header.reading.outline.needs()
    for name, item, at in properties(source, source.document.get(key), (key,)):
        if kind_of(item) == "thread":
            if thread:
                raise source.error(at, "a prompt has one conversation, and this is a second thread", "Keep one.")
            thread = name
            continue
        if kind_of(item) in ("image", "file", "audio"):
            header.note(at, f"the input {shown(name)} goes in as text", "Send media in the conversation.")
        schema = schema_of(source, item, at)
        if item.get("type") == "object" and "properties" not in schema:
            del schema["type"]  # Under the older header it stands for lists and text as well.
        default = item.get("default")
        if reads_environment(default):
            header.report((*at, "default"), "Write the value out: the environment is never read.")
            default = None
        samples = (default, item.get("example"), item.get("sample"), source.document.get("sample", name))
        fits = header.validator(schema, at).is_valid
        if not all(fits(each) for each in samples if each is not None and not _FILE.fullmatch(str(each))):
            message = f"the input {shown(name)} is not checked, since its own default or sample does not fit its type"
            header.note(at, message, "Correct one of the two.")
            schema = {}
        required = item.get("required", item.get("is_required", needs.get(name, False)))
        header.declare(name, schema if default is None else schema | {"default": default}, bool(required), at)
    header.declare_the_rest(skip=thread)
    return thread
