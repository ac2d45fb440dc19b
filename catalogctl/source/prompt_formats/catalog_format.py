"""Reads the catalog's own prompt files: one message below front matter, or `messages` in YAML or JSON."""

from difflib import get_close_matches
from typing import Any

from catalogctl.model.definitions import Cache, Message
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import Document, shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.source.front_matter import parse_messages, parse_text_prompt
from catalogctl.source.prompt_formats.compile_templates import error_at_template, read_templates
from catalogctl.source.prompt_formats.header import SAMPLING, PromptHeader, normalised_key
from catalogctl.source.prompt_formats.messages import read_messages
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.limits import TemplateError
from catalogctl.templates.variables import is_variable_name

# Keys by which other tools' front matter sets up a request.
_FOREIGN_SETTINGS = (
    "config",
    "parameters",
    "modelparameters",
    "responseformat",
    "stopsequences",
    "toolchoice",
    "structuredoutput",
)
# Front matter may hold other tools' keys, so only a near miss of one of these is reported.
_OWN_KEYS = {
    normalised_key(key): key
    for key in ("variables", "optional", "syntax", "sampling", "stop", "outputSchema", "partials")
}


def parse_markdown(source: SourceFile, text: str) -> None:
    parse_text_prompt(source, text, free_text=True)
    _read_templates(source, "plain")


def parse_structured(source: SourceFile, text: str) -> None:
    parse_messages(source, text)
    _read_templates(source, "plain")


def parse_jinja(source: SourceFile, text: str) -> None:
    from catalogctl.templates.jinja import is_chat_template

    parse_text_prompt(source, text)
    declares = source.document.get("variables") is not None
    try:
        is_for_engine = not declares and not source.document.get("syntax") and is_chat_template(source.passages[0].text)
    except TemplateError as error:
        raise error_at_template(source, error) from None
    _read_templates(source, "chat-template" if is_for_engine else "jinja")
    if not declares and source.details.syntax == "jinja":
        source.details.undeclared = None


def build_text(source: SourceFile) -> Member:
    text = source.passages[0].text
    if not text.strip():
        raise source.error((), "the prompt has no text", "Write the system message, below any front matter.")
    header = _header(source)
    header.require("model", "model")
    header.require_tools("tools")
    for key in source.document.value or ():
        if normalised_key(key) in SAMPLING:
            field = SAMPLING[normalised_key(key)].encode_name
            header.report_no_effect((key,), "Move it under `sampling`" + ("." if field == key else f", as `{field}`."))
        elif key == "cache":
            if not isinstance(source.document.get(key), bool) and source.document.get(key) != "1h":
                header.report_no_effect((key,), "Write true or 1h, to put a prompt-cache marker after the text.")
        elif normalised_key(key) == "servingconfig":
            header.report_no_effect((key,), "Give it to this prompt in the bundle, as {id: …, servingConfig: …}.")
        elif normalised_key(key) in _FOREIGN_SETTINGS:
            header.report_no_effect(
                (key,), "Write it as `sampling`, `stop` or `outputSchema`, or in the serving config."
            )
        elif key == "messages":
            header.report_no_effect((key,), "Write a prompt with several messages as a .yaml file.")
        elif key not in _OWN_KEYS.values():
            near = get_close_matches(normalised_key(key)[:50], _OWN_KEYS, n=1, cutoff=0.85)
            if near:
                header.report_no_effect((key,), f"Did you mean {_OWN_KEYS[near[0]]!r}?")
    written = source.document.get("cache") if source.details.syntax != "chat-template" else None
    cache: Cache = "1h" if written == "1h" else written is True
    return _member(header, (Message("system", text, cache=cache),), None)


def build_messages(source: SourceFile) -> Member:
    items = source.document.get("messages")
    places = [index for index, item in enumerate(items) if "placeholder" in item]
    if len(places) > 1:
        raise source.error(("messages", places[1]), "the conversation has two placeholders", "Keep one.")
    messages = read_messages(source)
    if source.details.syntax == "chat-template" and len(messages) != 1:
        raise source.error(("messages",), "a chat template is one message", "Save it as a .jinja file.")
    return _member(_header(source), messages, places[0] if places else None)


def _read_templates(source: SourceFile, default_syntax: str) -> None:
    document, details = source.document, source.details
    details.undeclared = "error"
    details.declared = {*_declared_variables(document), str(document.get("thread") or "")} - {""}
    inline = {str(at[1]): text for at, text in document.select("partials", "*") if isinstance(text, str)}
    syntax, prompty = str(document.get("syntax") or default_syntax), document.get("dialect") == "prompty"
    read_templates(source, syntax, prompty, inline, readable_json=_wants_readable_json(document))
    details.outline.partials |= inline


def _wants_readable_json(document: Document) -> bool:
    """Returns whether `tojson` keeps text readable. Prompty's dialect keeps the result of that library."""
    return document.get("dialect") != "prompty" and document.get("readableJson") is not False


def _declared_variables(document: Document) -> dict[str, Any]:
    """Returns each variable's JSON Schema. A variable that has only a name allows any value."""
    written = document.get("variables")
    if isinstance(written, dict):
        return {name: schema or {} for name, schema in written.items()}
    return {name: {} for _, name in document.select("variables", "*") if isinstance(name, str)}


def _header(source: SourceFile) -> PromptHeader:
    header, document = PromptHeader(source), source.document
    header.variables = _declared_variables(document)
    for name in header.variables:
        if header.details.syntax in ("plain", "literal") and not is_variable_name(name):
            raise source.error(
                ("variables", name), f"{shown(name)} cannot name a variable", "Use letters, digits, '_', '-' and '.'."
            )
    if header.details.undeclared is None:
        header.declare_used_variables()
    for at, name in document.select("optional", "*"):
        if name not in header.variables:
            hint = suggestion(name, header.variables) or "List it under variables too."
            raise source.error(at, f"the optional variable {shown(name)} is not declared", hint)
        header.optional.add(name)
    header.read_options("sampling")
    header.read_stop(("stop",))
    if (schema := document.get("outputSchema")) is not None:
        header.set_output_schema(schema, ("outputSchema",))
    return header


def _member(header: PromptHeader, messages: tuple[Message, ...], conversation_at: int | None) -> Member:
    get = header.source.document.get
    if header.details.syntax not in ("jinja", "handlebars"):
        for key in ("partials", "dialect", "thread"):
            if get(key):
                header.report_no_effect((key,), "Set `syntax` to jinja or handlebars, or remove it.")
    return header.member(
        messages,
        conversation_at=conversation_at,
        dialect=get("dialect"),
        thread=get("thread"),
        readable_json=header.details.outline.uses_tojson and _wants_readable_json(header.source.document),
    )
