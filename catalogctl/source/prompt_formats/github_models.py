"""Reads the .prompt.yml files of GitHub Models."""

import re

from catalogctl.model.definitions import Message
from catalogctl.model.member import Member
from catalogctl.source.prompt_formats.header import PromptHeader
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.variables import find_placeholders, is_variable_name

_USED_KEYS = ("messages", "model", "modelParameters", "responseFormat", "jsonSchema", "tools")
_DESCRIPTIVE_KEYS = ("name", "description", "testData", "evaluators", "version", "author", "tags", "metadata")
# GitHub replaces `{{price}}` after a dollar sign too.
_AFTER_DOLLAR = re.compile(r"\$\{\{([\w.-]++)\}\}")


def build_github_prompt(source: SourceFile) -> Member:
    header, get = PromptHeader(source), source.document.get
    header.report_unknown_keys((*_USED_KEYS, *_DESCRIPTIVE_KEYS))
    header.require("model", "model")
    header.require_tools("tools")
    header.read_options("modelParameters")
    if get("responseFormat") == "json_schema":
        header.read_named_schema(("jsonSchema",))
    elif get("jsonSchema") is not None:
        header.report_no_effect(("jsonSchema",), "Set responseFormat to json_schema.")
    elif get("responseFormat") == "json_object":
        header.require("structuredOutput", "responseFormat")
    for index in range(len(get("messages"))):
        for key in get("messages", index).keys() - {"role", "content"}:
            header.report_no_effect(("messages", index, key))
    messages = tuple(Message(item["role"].lower(), item["content"]) for item in get("messages"))
    for message in messages:
        names = [*(each.name for each in find_placeholders(message.content)), *_AFTER_DOLLAR.findall(message.content)]
        header.variables |= {name: {} for name in names if is_variable_name(name)}
    return header.member(messages)
