import json
from pathlib import Path
from typing import Annotated, Any

import typer

from catalogctl.cli.options import Directory, Json, Registry, Trust
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.workspace import Workspace
from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import JsonSchema
from catalogctl.model.document import children, parse_document, parse_text, shown
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.model.refs import DraftRef, parse_ref
from catalogctl.model.validation import suggestion
from catalogctl.runtime.assembly import Assembly
from catalogctl.runtime.providers import PROVIDERS
from catalogctl.runtime.providers.vllm import Vllm
from catalogctl.source.kinds import KINDS
from catalogctl.source.objects import sources_at
from catalogctl.source.tree import read_file


class MessageDocument(Document):
    role: str
    content: str


class Output(Document):
    messages: list[MessageDocument]
    # These two are null for a prompt file without --provider.
    provider: str | None
    request: dict[str, Any] | None


def command(
    ctx: typer.Context,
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
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    as_json: Json = False,
) -> Report:
    """Nothing is sent. A bundle's id or a prompt file is read offline; a published reference is verified.

    Example:
      catalogctl render support-agent-us-east --var locale=de --var product_tier=pro --message "Where is it?"
    """
    workspace = Workspace(ctx)
    _check_encoding(*var or (), *message or (), model or "")
    assembly = Assembly(_bundle(workspace, ref))
    declared = assembly.variables(prompt=prompt, agent=agent)
    variables = _from_file(workspace.paths([vars_file])[0], declared) if vars_file else {}
    variables |= dict(_variable(pair, declared) for pair in var or ())
    conversation = [{"role": "user", "content": text} for text in message or ()]
    messages = assembly.render(variables, conversation, prompt=prompt, agent=agent)
    own = assembly.provider(agent)
    name, request = own if provider is None else provider, None
    if name is not None:
        request = assembly.request(name, conversation, variables=variables, prompt=prompt, agent=agent, model=model)
        _warn_of_gaps(workspace, name, request, None if model else own)
    output = Output([MessageDocument(each["role"], each["content"]) for each in messages], name, request)

    def show(out: Terminal) -> None:
        for each in output.messages:
            out.line((each.role, "bold cyan"))
            out.text(each.content, indent="  ")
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


def _bundle(workspace: Workspace, text: str) -> Bundle:
    [path] = workspace.paths([Path(text)])
    if KINDS["prompt"].suffix(text):
        return _from_path(workspace, path)
    ref = parse_ref(text)
    if isinstance(ref, DraftRef):
        return workspace.require_catalog(f", so {text!r} cannot be a bundle's id").draft(ref.id).bundle
    from catalogctl.reader.resolve import resolve

    resolution = resolve(workspace.reader, ref)
    for note in resolution.notes:
        workspace.warn(note)
    return resolution.bundle


def _from_path(workspace: Workspace, path: Path) -> Bundle:
    """A bundle's file, or a bundle that holds this prompt file alone."""
    inside = workspace.catalog and workspace.catalog.relative(path)
    kind = "bundle" if inside and inside.startswith(f"{KINDS['bundle'].folder}/") else "prompt"
    sources = list(sources_at(workspace.catalog, path, kind))
    if len(sources) != 1:
        raise UsageError("this is not one file", place=str(path), hint="Name a prompt's file.")
    if kind == "bundle":
        return sources[0].draft().bundle
    member = sources[0].member()
    for note in sources[0].notes:
        workspace.warn(str(note.error))
    members = {each.kind: each for each in (member, EMPTY_TOOLSET, EMPTY_SERVING)}
    spec = BundleSpec("draft", member.link, EMPTY_TOOLSET.link, EMPTY_SERVING.link)
    return Bundle.of(spec, lambda kind, _: members[kind])


def _from_file(path: Path, declared: dict[str, JsonSchema]) -> dict[str, Any]:
    document = parse_document(read_file(path, str(path)), str(path))
    if not isinstance(document.value, dict | None):
        raise InvalidInput("the file is not a mapping", path=str(path), hint="Write NAME: VALUE for each variable.")
    for name in document.value or ():
        if name not in declared:
            raise InvalidInput(_unknown(name), path=str(path), line=document.line([name]), hint=_known(name, declared))
    return dict(document.value or {})


def _variable(pair: str, declared: dict[str, JsonSchema]) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not equals:
        raise UsageError(f"--var {shown(pair)} has no '='", hint="Write --var NAME=VALUE.")
    if name not in declared:
        raise UsageError(_unknown(name), hint=_known(name, declared))
    if _takes_text(declared[name], text):
        return name, text
    # Text that is no other value stays text, so that the variable's schema says what was wanted.
    value = parse_text(text, f"--var {name}").value if text.strip() else text
    return name, text if isinstance(value, str) else value


def _takes_text(schema: Any, text: str) -> bool:
    if not isinstance(schema, dict):
        return True
    if "enum" in schema or "const" in schema:
        return text in (schema.get("const"), *(value for _, value in children(schema.get("enum"))))
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return any(_takes_text(branch, text) for _, branch in children(branches))
    types = schema.get("type", "string")
    return "string" in (types if isinstance(types, list) else [types])


def _unknown(name: str) -> str:
    return f"the prompt has no variable {shown(name)}"


def _known(name: str, declared: dict[str, JsonSchema]) -> str:
    return suggestion(name, declared) or (f"It has {', '.join(map(shown, declared))}." if declared else "It has none.")


def _warn_of_gaps(workspace: Workspace, name: str, request: dict[str, Any], named_for: str | None) -> None:
    provider = PROVIDERS[name]
    if provider.model_key and provider.model_key not in request:
        workspace.warn("The request names no model. Give one with --model.")
    # An API that follows OpenAI's takes the same names.
    elif named_for and named_for != name and not {named_for, name} <= {"openai", "openai-responses", Vllm.name}:
        workspace.warn(f"The model's name is the one for {named_for}. Give the one for {name} with --model.")
    if isinstance(provider, Vllm) and (unset := provider.left_to_the_server(request)):
        workspace.warn(
            f"Nothing sets {', '.join(unset)}: vLLM takes them from the weights' generation_config.json, "
            "unless it runs with --generation-config vllm."
        )
