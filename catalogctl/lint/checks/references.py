"""Checks what a bundle and its members refer to: tools, chat templates, images and weights."""

from collections.abc import Iterable, Iterator

from catalogctl.lint.finding import Finding
from catalogctl.model.definitions import Prompt
from catalogctl.model.digests import is_digest
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.model.schema_validation import key_name, suggestion
from catalogctl.source.build_values import ROUTER_FALLBACK
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.prompt_formats.messages import example_calls
from catalogctl.source.skills import TOOLS, names_at
from catalogctl.source.source_file import SourceFile

_CHAT_TEMPLATE = ("spec", "chatTemplate")
_RANKS = {kind: rank for rank, kind in enumerate(reversed(KINDS))}

_PINNED_PLACES: dict[str, list[tuple[str, ...]]] = {
    "bundle": [("spec", "servingImage"), ("spec", "weightUri")],
    "model": [("servingImage",)],
    "serving": [ROUTER_FALLBACK],
}
_TOOL_NAME_PLACES = {
    "agent": ("tools", "*"),
    "serving": ("spec", "toolChoice", "name"),
    "bundle": ("spec", "prompts", "*", "tools", "*"),
}


def check_named_tools(bundle: SourceFile) -> Iterator[Finding]:
    """Checks that the bundle's toolset has each tool that a prompt, an agent, a skill or `toolChoice` names."""
    toolset = bundle.targets.get(("spec", "toolset"))
    if bundle.document.get("spec", "toolset") and not (toolset and isinstance(toolset.document.get("tools"), list)):
        return
    names = toolset.document.select("tools", "*", "name") if toolset else ()
    known = {name for _, name in names if isinstance(name, str)}
    for source, chain in reference_chains([bundle]).items():
        for at, name in _named_tools(source):
            if name not in known:
                where = f"{toolset.path} has" if toolset else "the bundle has no toolset, and so"
                message = f"{where} no tool {shown(name)} ({chain} → tool {name})"
                hint = suggestion(name, known) or "Add the tool to the bundle's toolset, or take its name out."
                yield Finding.of("missing-reference", source.error(at, message, hint))


def check_chat_templates(bundle: SourceFile) -> Iterator[Finding]:
    """Checks that a serving config's `chatTemplate` is a chat template, and that no other prompt is one."""
    for source in bundle.closure():
        for at, target in source.targets.items():
            if isinstance(target.value, Member) and isinstance(prompt := target.value.definition, Prompt):
                if at == _CHAT_TEMPLATE and prompt.syntax != "chat-template":
                    hint = "Name a .jinja chat template, or give it the front matter `syntax: chat-template`."
                    yield Finding.of("schema", source.error(at, f"{target.path} is not a chat template", hint))
                elif at != _CHAT_TEMPLATE and prompt.syntax == "chat-template":
                    message = f"{target.path} is a chat template, which only an engine renders"
                    yield Finding.of("schema", source.error(at, message, "Pin it as a serving config's chatTemplate."))


def reference_chains(picked: Iterable[SourceFile]) -> dict[SourceFile, str]:
    """Maps each picked or referenced file to the references that lead to it, such as `bundle shop → agent desk`.

    A chain starts at a bundle if it can.
    """
    chains: dict[SourceFile, str] = {}
    for root in sorted(picked, key=lambda source: _RANKS.get(source.kind, -1)):
        if root in chains:
            continue
        chains[root] = f"{root.kind} {root.id}"
        for source in root.closure():
            for target in source.targets.values():
                chains.setdefault(target, f"{chains[source]} → {target.kind} {target.id}")
    return chains


def _named_tools(source: SourceFile) -> Iterator[tuple[KeyPath, str]]:
    if source.kind == "skill":
        return names_at(source.document, TOOLS)
    if source.kind == "prompt":
        return (((*at, "name"), call["name"]) for at, call in example_calls(source))
    pattern = _TOOL_NAME_PLACES.get(source.kind)
    selected = source.document.select(*pattern) if pattern else ()
    return ((at, name) for at, name in selected if isinstance(name, str))


def check_pinned(source: SourceFile) -> Iterator[Finding]:
    """Checks that images and weights are named by digest, since a tag can move under a signed bundle."""
    for at in _PINNED_PLACES[source.kind]:
        reference = source.document.get(*at)
        # The fallback model may be a weight digest alone; an image needs its repository.
        is_fallback = at == ROUTER_FALLBACK
        if isinstance(reference, str) and at not in source.targets and not _digest_in(reference, bare=is_fallback):
            hint = "Write REPOSITORY@sha256:DIGEST; `crane digest` or `oras resolve` prints the digest."
            error = source.error(
                at,
                f"{key_name(at)} is {shown(reference)}, not a repository with a digest, so what it names can change",
                f"{hint} For a hosted model, give the id of its file in models/." if is_fallback else hint,
            )
            yield Finding.of("mutable-reference", error)


def check_weight_uri(bundle: SourceFile) -> Iterator[Finding]:
    uri, model = bundle.document.get("spec", "weightUri"), bundle.targets.get(("spec", "model"))
    weights = bundle.document.get("spec", "weightDigest") or (model and model.document.get("weightDigest"))
    if isinstance(uri, str) and weights and _digest_in(uri) not in (None, weights):
        error = bundle.error(
            ("spec", "weightUri"), "the digest in spec.weightUri is not the weightDigest", "Make the two the same."
        )
        yield Finding.of("pin-mismatch", error)


def _digest_in(reference: str, bare: bool = False) -> str | None:
    """Returns the digest of REPOSITORY@DIGEST, or None. With `bare`, a digest alone counts too."""
    repository, _, digest = reference.rpartition("@")
    return digest if (repository or bare) and is_digest(digest) else None
