"""Checks tools, schemas and settings against the rules of the provider that will get them."""

from collections.abc import Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from catalogctl.lint.finding import Finding, Severity
from catalogctl.model.definitions import Agent, Definition, NamedTool, Prompt, Schema, Serving, Skill
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.request.providers import PROVIDERS, provider_named
from catalogctl.request.providers.base import OUT_OF_RANGE, OUTPUT, Objection, Provider
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration, tool_names
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.source.file_tree import Tree
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile

D = TypeVar("D", bound=Definition)
_Location = tuple[SourceFile, KeyPath]

_RULE = "provider"
# How the headers of prompt formats spell a setting, in lower case and without '_'.
_SPELLINGS = {
    "maxTokens": ("maxtokens", "maxoutputtokens", "maxcompletiontokens"),
    "stop": ("stop", "stopsequences"),
    OUTPUT: ("output", "outputs", "outputschema", "jsonschema", "responseformat"),
}


class _WrittenTools:
    """Holds a toolset's tools as written, valid or not, and checks each once however many bundles share it."""

    def __init__(self, toolset: SourceFile) -> None:
        self.declarations: dict[str, ToolDeclaration] = {}
        self.places: dict[str, KeyPath] = {}
        self.objections: dict[tuple[str, bool | None], dict[str, list[Objection]]] = {}
        for at, tool in toolset.document.select("tools", "*"):
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                target = toolset.targets.get((*at, "schema"))
                schema = target.document.value if target else tool.get("parameters")
                # Another check reports a schema that is not there.
                self.declarations[name] = ToolDeclaration(
                    name, "", schema if isinstance(schema, dict) else {"type": "object"}
                )
                self.places[name] = at

    def refused(self, provider: Provider, strict: bool | None) -> dict[str, list[Objection]]:
        """Returns the provider's objections, by the name of the tool."""
        if (provider.name, strict) not in self.objections:
            found = {name: list(provider.tool_objections(tool, strict)) for name, tool in self.declarations.items()}
            self.objections[provider.name, strict] = {name: each for name, each in found.items() if each}
        return self.objections[provider.name, strict]


_tools_cache: WeakKeyDictionary[SourceFile, _WrittenTools] = WeakKeyDictionary()
# This holds what its bundles' providers refuse in each toolset, by the toolset's path.
_toolset_findings: WeakKeyDictionary[Tree, dict[str, list[Finding]]] = WeakKeyDictionary()


def _check_provider_name(model: SourceFile) -> Iterator[Finding]:
    if isinstance(name := model.document.get("provider"), str) and name:
        try:
            provider_named(name)
        except UsageError as error:
            yield Finding.of(_RULE, model.error(("provider",), error.message, error.hint))


def check_toolset(toolset: SourceFile) -> Iterator[Finding]:
    """Checks a toolset against the providers of its bundles. If none is known, it warns of what any would refuse."""
    refusing: dict[tuple[str, Objection], list[str]] = {}
    for provider in PROVIDERS.values():
        for name, objections in _tools_of(toolset).refused(provider, None).items():
            for objection in objections:
                refusing.setdefault((name, objection), []).append(provider.name)
    if refusing and (known := _findings_by_toolset(toolset.tree).get(toolset.path)) is not None:
        yield from known
        return
    for (name, objection), names in refusing.items():
        listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
        yield _finding(_tool_place(toolset, name, objection), objection, listed, "warning")


def check_sampling(serving: SourceFile) -> Iterator[Finding]:
    """Reports the sampling values that no provider accepts."""
    for at, value in serving.document.select("spec", "sampling", "*"):
        key = str(at[-1])
        # The file's schema reports whatever else is wrong with it.
        if not serving.problems and _no_provider_takes(key, value):
            reason = PROVIDERS[SELF_HOSTED].reason_to_refuse(key, value)
            message = f"no provider takes {key} {shown(value)}; for {SELF_HOSTED}, {reason}"
            yield Finding.of(_RULE, serving.error(at, message, OUT_OF_RANGE))


def check_bundle(bundle: SourceFile) -> Iterator[Finding]:
    """Checks each request that the bundle or one of its agents can make against its provider."""
    serving_file = bundle.targets.get(("spec", "servingConfig"))
    serving = _definition_of(serving_file, Serving) if bundle.document.get("spec", "servingConfig") else Serving()
    toolset = bundle.targets.get(("spec", "toolset"))
    all_tools = _tools_of(toolset).declarations if toolset else {}
    output = _definition_of(serving_file and serving_file.targets.get(("spec", OUTPUT)), Schema)
    callers = list(_bundle_and_agents(bundle))
    self_hosted = bool(bundle.document.get("spec", "weightDigest")) or any(
        model and model.document.get("weightDigest") for _, model, _, _ in callers
    )
    for owner, model, prompt_files, names in callers:
        if model:
            yield from _check_provider_name(model)
        if (provider := _written_provider(bundle, model)) is None:
            continue
        if toolset:
            yield from _tool_findings(toolset, provider, serving.strict if serving else None, names)
        tools = all_tools if names is None else {name: all_tools[name] for name in sorted(names) if name in all_tools}
        for prompt_file in prompt_files:
            prompt = _definition_of(prompt_file, Prompt)
            if prompt is None or serving is None:
                continue
            yield from _check_roles(prompt_file, prompt, provider)
            settings = RequestSettings(serving, output.schema if output else None, prompt, tools, self_hosted)
            for objection in provider.objections(settings):
                place = _setting_place(objection.at, serving_file, prompt_file, owner, toolset)
                if not _reported_elsewhere(objection, settings, place[0], all_tools):
                    yield _finding(place, objection, provider.name)


def _bundle_and_agents(
    bundle: SourceFile,
) -> Iterator[tuple[SourceFile, SourceFile | None, list[SourceFile], set[str] | None]]:
    """Yields the bundle and each agent, with its model, its prompts and its tools' names (None for all tools)."""
    model = bundle.targets.get(("spec", "model"))
    yield bundle, model, _of_kind(bundle, "prompt"), None
    for source in _of_kind(bundle, "agent"):
        if agent := _definition_of(source, Agent):
            skills = filter(None, (_definition_of(each, Skill) for each in _of_kind(source, "skill")))
            yield source, source.targets.get(("model",), model), _of_kind(source, "prompt"), tool_names(agent, skills)


def _of_kind(source: SourceFile, kind: str) -> list[SourceFile]:
    return [target for target in source.targets.values() if target.kind == kind]


def _definition_of(source: SourceFile | None, shape: type[D]) -> D | None:
    definition = source.value.definition if source and isinstance(source.value, Member) else None
    return definition if isinstance(definition, shape) else None


def _written_provider(bundle: SourceFile, model: SourceFile | None) -> Provider | None:
    """Returns the provider by the rule of `provider_of`, but from files that may be too invalid to give a bundle."""
    if model:
        return PROVIDERS.get(str(model.document.get("provider")))
    weights_alone = bundle.document.get("spec", "weightDigest") and not bundle.document.get("spec", "model")
    return PROVIDERS[SELF_HOSTED] if weights_alone else None


def _tools_of(toolset: SourceFile) -> _WrittenTools:
    if toolset not in _tools_cache:
        _tools_cache[toolset] = _WrittenTools(toolset)
    return _tools_cache[toolset]


def _tool_findings(
    toolset: SourceFile, provider: Provider, strict: bool | None, names: set[str] | None
) -> Iterator[Finding]:
    refused = _tools_of(toolset).refused(provider, strict or None)
    for name in refused if names is None else sorted(names):
        for objection in refused.get(name, ()):
            yield _finding(_tool_place(toolset, name, objection), objection, provider.name)


def _findings_by_toolset(tree: Tree) -> dict[str, list[Finding]]:
    """Returns what each toolset's providers refuse. A check gets no catalog, so this loads the bundles, once a run."""
    if tree not in _toolset_findings:
        loader, seen = Loader(tree), set()
        found = _toolset_findings.setdefault(tree, {})
        for bundle in map(loader.load, loader.entries("bundle")):
            toolset, model = bundle.targets.get(("spec", "toolset")), bundle.targets.get(("spec", "model"))
            if toolset and model and (provider := _written_provider(bundle, model)) and (toolset, provider) not in seen:
                seen.add((toolset, provider))
                found.setdefault(toolset.path, []).extend(_tool_findings(toolset, provider, None, None))
    return _toolset_findings[tree]


def _check_roles(source: SourceFile, prompt: Prompt, provider: Provider) -> Iterator[Finding]:
    """Checks the roles of a plain prompt's messages. Other prompts know their roles only once they are rendered."""
    if prompt.syntax in ("plain", "literal"):
        messages = [{"role": message.role, "content": message.content} for message in prompt.messages]
        if prompt.conversation_at is not None:
            messages.insert(prompt.conversation_at, {"role": "user", "content": ""})
        try:
            provider.with_messages(messages, {})
        except InvalidInput as error:
            yield Finding.of(_RULE, source.error(("messages",), error.message, error.hint))


def _no_provider_takes(key: str, value: float) -> bool:
    return all(provider.reason_to_refuse(key, value) for provider in PROVIDERS.values())


def _reported_elsewhere(
    objection: Objection, settings: RequestSettings, source: SourceFile, tools: dict[str, Any]
) -> bool:
    """Returns whether `check_sampling` or `check_named_tools` already reports what the provider objects to."""
    match objection.at:
        case ("sampling", str(key)) if source.kind == "serving" and key in settings.sampling:
            return _no_provider_takes(key, settings.sampling[key])
        case ("toolChoice",) if isinstance(settings.tool_choice, NamedTool):
            return settings.tool_choice.name not in tools
    return False


def _tool_place(toolset: SourceFile, name: str, objection: Objection) -> _Location:
    at = _tools_of(toolset).places[name]
    target = toolset.targets.get((*at, "schema")) if objection.at[0] == "parameters" else None
    return (target, objection.at[1:]) if target else (toolset, (*at, *objection.at))


def _setting_place(
    at: KeyPath, serving: SourceFile | None, prompt: SourceFile, owner: SourceFile, toolset: SourceFile | None
) -> _Location:
    """Returns the file and key that give a setting: the serving config, its schema, or the prompt's header."""
    if at == ("tools",) and toolset:
        return (owner if owner.kind == "agent" else toolset), at
    if serving and at[0] == OUTPUT and (schema := serving.targets.get(("spec", OUTPUT))):
        return schema, at[1:]
    if serving and serving.document.get("spec", *at) not in (None, []):
        return serving, ("spec", *at)
    key = str(at[-1] if at[0] == "sampling" else at[0])
    if in_header := _find_key(prompt.document.value, _SPELLINGS.get(key, (key.lower(),))):
        return prompt, in_header
    if key != "maxTokens":
        return prompt, ()
    # Nothing sets maxTokens, so the finding goes where it should be added.
    return (serving, ("spec", *at)) if serving else (owner, ("spec", "model") if owner.kind == "bundle" else ("model",))


def _find_key(header: Any, spellings: tuple[str, ...]) -> KeyPath | None:
    """Returns the path of the least nested key with one of these spellings, outside the prompt's variables."""
    waiting: list[tuple[KeyPath, Any]] = [((), header)]
    for at, value in waiting:
        if not isinstance(value, dict):
            continue
        for key, item in value.items():
            if str(key).lower().replace("_", "") in spellings:
                return (*at, key)
            if key not in ("variables", "input", "inputs", "sample"):
                waiting.append(((*at, key), item))
    return None


def _finding(place: _Location, objection: Objection, providers: str, severity: Severity = "error") -> Finding:
    source, at = place
    return Finding.of(_RULE, source.error(at, objection.message(providers), objection.hint), severity)
