"""Reads Dotprompt's .prompt files, which have a Handlebars template below front matter."""

import re

from catalogctl.model.definitions import Message
from catalogctl.model.document import children, shown
from catalogctl.model.member import Member
from catalogctl.source.front_matter import parse_text_prompt, trim_start
from catalogctl.source.prompt_formats.compile_templates import read_templates
from catalogctl.source.prompt_formats.header import PromptHeader, with_definitions
from catalogctl.source.prompt_formats.picoschema import Picoschema
from catalogctl.source.source_file import SourceFile

_LICENCE = re.compile(r"(?:(?:#[^\n]*+|[ \t]*+)\n)*+")
_USED_KEYS = ("model", "config", "input", "output", "tools", "toolDefs", "toolChoice")
_DESCRIPTIVE_KEYS = ("name", "description", "variant", "version", "metadata")


def parse_dotprompt(source: SourceFile, text: str) -> None:
    if re.search(r"\r---[ \t]*+\r", text):
        raise source.error((), "the file's lines end in a lone CR", "Save it with LF or CRLF line ends.")
    if parse_text_prompt(source, text, _LICENCE):  # Dotprompt trims only a template that has front matter.
        trim_start(source)
        source.passages[0] = source.passages[0]._replace(text=source.passages[0].text.rstrip())
    read_templates(source, "handlebars")


def build_dotprompt(source: SourceFile) -> Member:
    header = PromptHeader(source)
    header.require("model", "model")
    header.require("toolChoice", "toolChoice")
    header.require_tools("tools")
    header.require_tools("toolDefs")
    header.read_options("config")
    header.report_unknown_keys((*_USED_KEYS, *_DESCRIPTIVE_KEYS))
    _read_input(header)
    _read_output(header)
    header.check_text()
    return header.member((Message("user", source.passages[0].text),))


def _read_input(header: PromptHeader) -> None:
    get, at = header.source.document.get, ("input", "schema")
    header.report_unknown_keys(("schema", "default"), "input")
    if get(*at) is not None:
        reader = Picoschema(header.source)
        schema = reader.read(*at)
        header.validator(schema, at)
        for where in reader.unknown:
            message = f"only an application defines the schema {shown(get(*where))}, so values are not checked by it"
            header.warn(where, message, "Write its fields out.")
        for name, each in schema.get("properties", {}).items():
            if isinstance(each, dict):
                own = with_definitions(each, schema)
            elif each:  # The schema `true` allows every value, and `false` allows none.
                own = {}
            else:
                own = {"not": {}}
            header.declare(name, own, name in schema.get("required", ()), at)
        if "properties" in schema and schema.get("additionalProperties") is False:
            header.details.undeclared = "warning"
        elif "properties" not in schema and not reader.unknown:
            header.report_no_effect(at, "List the variables as its fields.")
    header.declare_used_variables()
    for key, default in children(get("input", "default")):
        header.variables[str(key)] = header.variables.get(str(key), {}) | {"default": default}
        header.details.declared.add(str(key))


def _read_output(header: PromptHeader) -> None:
    get, at = header.source.document.get, ("output", "schema")
    header.report_unknown_keys(("schema", "format"), "output")
    format = get("output", "format")
    if get(*at) is None:
        if format == "json":
            header.require("structuredOutput", "output", "format")
        elif format not in (None, "text"):
            header.report_no_effect(("output", "format"), "Ask for that form in the prompt's text.")
        return
    reader = Picoschema(header.source)
    schema = reader.read(*at)
    if format not in (None, "json"):
        header.report_no_effect(
            ("output",), "A schema is enforced only as JSON: set format to json, or ask in the text."
        )
    elif reader.unknown:
        header.require("structuredOutput", *at)
    else:
        header.set_output_schema(schema, at)
