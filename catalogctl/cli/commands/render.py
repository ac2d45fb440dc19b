import json
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import UNSET, UnsetType

from catalogctl.cli.options import StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import Terminal
from catalogctl.lint.secret_findings import refuse_secrets
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.refs import DraftRef, parse_ref
from catalogctl.request.assembly import SAMPLE_TURN
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.providers import PROVIDERS, provider_named, request_warnings
from catalogctl.request.providers.messages import count_system
from catalogctl.session.json_documents import JsonDocument
from catalogctl.session.session import Session
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.find_sources import bundle_of, prompt_or_bundle_at
from catalogctl.source.source_file import SourceFile
from catalogctl.source.variable_values import parse_variable, variables_in


class MessageDocument(JsonDocument):
    role: str
    # This is a list of parts in OpenAI's chat format, if the message has an image.
    content: str | list[dict[str, Any]]
    # Only the messages of a few-shot example with tools have these.
    tool_calls: list[dict[str, Any]] | UnsetType = UNSET
    tool_call_id: str | UnsetType = UNSET


class RenderOutput(JsonDocument):
    messages: list[MessageDocument]
    # These two are null for a prompt file without --provider.
    provider: str | None
    request: dict[str, Any] | None


def render_command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, a prompt file, or a published reference.")],
    var: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A variable. May be repeated.")] = None,
    vars_file: Annotated[
        Path | None, typer.Option("--vars", metavar="FILE", help="Variables in YAML or JSON; --var comes first.")
    ] = None,
    message: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A user's turn. May be repeated.")] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="P", help=f"One of {', '.join(PROVIDERS)}; else the model's.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(metavar="ID", help="Another of the bundle's prompts.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="ID", help="One of the bundle's agents.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model's name in the request.")] = None,
    fallback: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The request for fallback N, counted from 1.")
    ] = None,
) -> Report[RenderOutput]:
    """Nothing is sent. A bundle's id or a prompt file is read offline; a published reference is verified.

    Example:
      catalogctl render support-agent-us-east --var locale=de --var product_tier=pro --message "Where is it?"
    """
    _check_encoding(*var or (), *message or (), model or "")
    builder = RequestBuilder(_bundle(session, ref))
    declared = builder.variables(prompt=prompt, agent=agent)
    variables = variables_in(session.path(vars_file), declared) if vars_file else {}
    variables |= dict(parse_variable(pair, declared) for pair in var or ())
    conversation = [{"role": "user", "content": text} for text in message or ()]
    try:
        messages = builder.render(variables, conversation, prompt=prompt, agent=agent)
    except InvalidInput as error:
        if declared and error.hint and not (var or vars_file):
            error.hint += " Pass variables with --var NAME=VALUE, or --vars FILE."
        raise
    # Typer would load pydantic to check a default of 0, which is a third of this command's time.
    fallback = fallback or 0
    setup = builder.setup(prompt=prompt, agent=agent, fallback=fallback)
    own_provider = builder.provider(agent, prompt=prompt, fallback=fallback)
    name = own_provider if provider is None else provider
    request = None
    if name is not None:
        if count_system(messages) == len(messages) and not provider_named(name).takes_system_alone:
            session.warn(f"{name} refuses a request with no turn, so a sample stands in. Give one with --message.")
            conversation = [SAMPLE_TURN]
        request = builder.request(
            name, conversation, variables=variables, prompt=prompt, agent=agent, model=model, fallback=fallback
        )
        session.warn(*request_warnings(name, request, None if model else own_provider))
        for objection in PROVIDERS[name].model_objections(request.get("model", ""), builder.settings(setup)):
            session.warn(f"{objection.message(name)}. {objection.hint}")
    documents = [MessageDocument(**{**each, "content": each["content"] or ""}) for each in messages]
    output = RenderOutput(documents, name, request)

    def show(out: Terminal) -> None:
        for each in output.messages:
            out.line((each.role, "bold cyan"))
            parts: list[dict[str, Any]] = [{"text": each.content}] if isinstance(each.content, str) else each.content
            for part in parts if each.content or not each.tool_calls else ():
                out.text(part["text"] if "text" in part else f"[image: {part['image_url']['url']}]", indent="  ")
            for call in each.tool_calls or ():
                out.text(f"{call['function']['name']}({call['function']['arguments']})", indent="  ")
        if request is not None:
            out.line()
            out.line((f"{name} request", "bold cyan"))
            out.text(json.dumps(request, indent=2, ensure_ascii=False), indent="  ")

    return Report(output, show)


def _check_encoding(*arguments: str) -> None:
    try:
        "".join(arguments).encode()
    except UnicodeEncodeError:
        raise UsageError("an argument is not UTF-8 text", hint="Check the terminal's encoding.") from None


def _bundle(session: Session, text: str) -> Bundle:
    path = session.path(Path(text))
    if KINDS["prompt"].suffix(text):
        return _draft(session, prompt_or_bundle_at(session.catalog, path))
    ref = parse_ref(text)
    if isinstance(ref, DraftRef):
        return _draft(session, session.catalog_for_id(text).bundle_file(ref.id))
    return session.published_bundle(ref)


def _draft(session: Session, source: SourceFile) -> Bundle:
    bundle = bundle_of(source)
    refuse_secrets(source, session.catalog.settings.exceptions if session.catalog else ())
    if source.kind == "prompt":
        for note in source.warnings:
            session.warn(str(note.error))
    return bundle
