"""GitHub Models' .prompt.yml files."""

import re

from catalogctl.model.definitions import Message
from catalogctl.model.member import Member
from catalogctl.source.prompt_formats.header import Header
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.placeholders import find_placeholders, is_variable_name

_READ = ("messages", "model", "modelParameters", "responseFormat", "jsonSchema", "tools")
_UNSERVED = ("name", "description", "testData", "evaluators", "version", "author", "tags", "metadata")
# GitHub replaces `{{price}}` after a dollar sign too.
_AFTER_DOLLAR = re.compile(r"\$\{\{([\w.-]++)\}\}")


def build_github_prompt(source: SourceFile) -> Member:
    header, get = Header(source), source.document.get
    header.report_others((*_READ, *_UNSERVED))
    header.wish("model", "model")
    header.wish_tools("tools")
    header.take_options("modelParameters")
    if get("responseFormat") == "json_schema":
        header.take_named_schema(("jsonSchema",))
    elif get("jsonSchema") is not None:
        header.report(("jsonSchema",), "Set responseFormat to json_schema.")
    elif get("responseFormat") == "json_object":
        header.wish("structuredOutput", "responseFormat")
    for index in range(len(get("messages"))):
        for key in get("messages", index).keys() - {"role", "content"}:
            header.report(("messages", index, key))
    messages = tuple(Message(item["role"].lower(), item["content"]) for item in get("messages"))
    for message in messages:
        names = [*(each.name for each in find_placeholders(message.content)), *_AFTER_DOLLAR.findall(message.content)]
        header.variables |= {name: {} for name in names if is_variable_name(name)}
    return header.member(messages)
