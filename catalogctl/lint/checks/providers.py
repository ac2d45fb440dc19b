"""Checks tools, schemas and settings against the rules of the provider that will get them."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from catalogctl.lint.checks.request_files import Place, RequestFiles, definition_of, requests_of
from catalogctl.lint.checks.sample_request import sample_request_error
from catalogctl.lint.finding import Finding, Severity
from catalogctl.model.definitions import NamedTool, Prompt, Schema, Serving
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.options import caller_may_refusal, classify_options, known_keys
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.request.providers import PROVIDERS, provider_named
from catalogctl.request.providers.base import OUT_OF_RANGE, OUTPUT, Objection, Provider, refused_option
from catalogctl.request.providers.openai import gpt_version
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.source.file_tree import Tree
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile

_RULE = "provider"
# How the headers of prompt formats spell a setting, in lower case and without '_'.
_SPELLINGS = {
    "maxTokens": ("maxtokens", "maxoutputtokens", "maxcompletiontokens"),
    "stop": ("stop", "stopsequences"),
    "reasoningEffort": ("reasoningeffort", "effort", "thinkinglevel"),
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
                parameters = schema if isinstance(schema, dict) else {"type": "object"}
                builtin = tool["builtin"] if isinstance(tool.get("builtin"), dict) else None
                self.declarations[name] = ToolDeclaration(name, "", parameters, builtin)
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
# Many bundles share a request. This holds the result of its last check, by its prompt and then by all the rest.
_sample_errors: WeakKeyDictionary[SourceFile, dict[tuple[Any, ...], InvalidInput | None]] = WeakKeyDictionary()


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
                # A built-in tool needs entries only for the providers that get it.
                if objection.at != ("builtin",):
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
        if not serving.problems and key != "reasoningEffort" and _no_provider_takes(key, value):
            reason = PROVIDERS[SELF_HOSTED].reason_to_refuse(key, value)
            message = f"no provider takes {key} {shown(value)}; for {SELF_HOSTED}, {reason}"
            yield Finding.of(_RULE, serving.error(at, message, OUT_OF_RANGE))


def check_options(serving: SourceFile) -> Iterator[Finding]:
    """Reports the options and the entries of `callerMay` that are not allowed, and the options that are not known."""
    for at, fields in serving.document.select("spec", "options", "*"):
        for option in classify_options({str(at[-1]): fields} if isinstance(fields, dict) else {}):
            objection = refused_option(option)
            place = (serving, ("spec", *objection.at))
            if option.class_ == "refused":
                yield _finding(place, objection, option.provider)
            elif option.class_ == "unknown":
                message = f"{objection.subject} is not a field that we know; it is sent as written, and takes a review"
                hint = (
                    suggestion(option.path[-1], known_keys(option.provider, option.path[:-1])) or "Check its spelling."
                )
                yield Finding.of(_RULE, serving.error(place[1], message, hint), "warning")
    for at, field in serving.document.select("spec", "callerMay", "*"):
        if isinstance(field, str) and (reason := caller_may_refusal(field)):
            yield Finding.of(_RULE, serving.error(at, f"callerMay cannot list {shown(field)}: {reason}", "Remove it."))


def check_bundle(bundle: SourceFile) -> Iterator[Finding]:
    """Checks each request that the bundle's prompts and agents can make, fallbacks included, against its provider."""
    requests = list(requests_of(bundle))
    self_hosted = bool(bundle.document.get("spec", "weightDigest")) or any(
        files.model and files.model.document.get("weightDigest") for files in requests
    )
    for files in requests:
        if files.model:
            yield from _check_provider_name(files.model)
        if provider := _written_provider(bundle, files):
            yield from _check_request(files, provider, bundle.targets.get(("spec", "toolset")), self_hosted)


def _check_request(
    files: RequestFiles, provider: Provider, toolset: SourceFile | None, self_hosted: bool
) -> Iterator[Finding]:
    serving = definition_of(files.serving, Serving) if files.serving or files.lacks_serving else Serving()
    prompt, names = definition_of(files.prompt, Prompt), files.tool_names
    to_tools = list(_tool_findings(toolset, provider, serving.strict if serving else None, names)) if toolset else []
    yield from to_tools
    if files.prompt is None or prompt is None or serving is None:
        return
    all_tools = _tools_of(toolset).declarations if toolset else {}
    output = definition_of(files.serving and files.serving.targets.get(("spec", OUTPUT)), Schema)
    settings = RequestSettings(
        serving,
        output.schema if output else None,
        prompt,
        all_tools if names is None else {name: tool for name, tool in all_tools.items() if name in names},
        self_hosted=self_hosted,
        cache_tools=(toolset.document.get("cache") or False) if toolset else False,
    )
    objections = list(provider.objections(settings))
    for objection in objections:
        place = _setting_place(objection.at, files, files.prompt, toolset)
        if not _reported_elsewhere(objection, settings, place[0], all_tools):
            yield _finding(place, _for_fallback(objection) if files.borrows_serving else objection, provider.name)
    model = str(files.model.document.get("name")) if files.model else ""
    for objection in provider.model_objections(model, settings):
        # The refusal has been reported for GPT-5. Later models are only expected to keep it.
        severity: Severity = "error" if (gpt_version(model) or (0, 0)) < (6, 0) else "warning"
        yield _finding(_setting_place(objection.at, files, files.prompt, toolset), objection, provider.name, severity)
    if not objections and not to_tools:
        known = _sample_errors.setdefault(files.prompt, {})
        key = (provider.name, files.skills, files.serving, files.chat_template, toolset, names)
        if key not in known:
            known[key] = sample_request_error(files, provider, settings)
        if error := known[key]:
            yield Finding.of(_RULE, files.prompt.error(("messages",), error.message, error.hint))


def _for_fallback(objection: Objection) -> Objection:
    return objection._replace(hint=f"{objection.hint} The model is a fallback, which can have its own servingConfig.")


def _written_provider(bundle: SourceFile, files: RequestFiles) -> Provider | None:
    """Returns the provider by the rule of `provider_of`, but from files that may be too invalid to give a bundle."""
    if files.model:
        return PROVIDERS.get(str(files.model.document.get("provider")))
    return PROVIDERS[SELF_HOSTED] if bundle.document.get("spec", "weightDigest") and not files.lacks_model else None


def _tools_of(toolset: SourceFile) -> _WrittenTools:
    if toolset not in _tools_cache:
        _tools_cache[toolset] = _WrittenTools(toolset)
    return _tools_cache[toolset]


def _tool_findings(
    toolset: SourceFile, provider: Provider, strict: bool | None, names: frozenset[str] | None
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
            toolset, main = bundle.targets.get(("spec", "toolset")), next(requests_of(bundle))
            provider = _written_provider(bundle, main) if main.model else None
            if toolset and provider and (toolset, provider) not in seen:
                seen.add((toolset, provider))
                found.setdefault(toolset.path, []).extend(_tool_findings(toolset, provider, None, None))
    return _toolset_findings[tree]


def _no_provider_takes(key: str, value: float) -> bool:
    return all(provider.reason_to_refuse(key, value) for provider in PROVIDERS.values())


def _reported_elsewhere(
    objection: Objection, settings: RequestSettings, source: SourceFile, tools: dict[str, Any]
) -> bool:
    """Returns whether `check_sampling`, `check_options` or `check_named_tools` already reports the objection."""
    match objection.at:
        case ("options", *_):
            return objection.is_ours
        case ("sampling", str(key)) if source.kind == "serving" and key in settings.sampling:
            return _no_provider_takes(key, settings.sampling[key])
        case ("toolChoice",) if isinstance(settings.tool_choice, NamedTool):
            return settings.tool_choice.name not in tools
    return False


def _tool_place(toolset: SourceFile, name: str, objection: Objection) -> Place:
    at = _tools_of(toolset).places[name]
    target = toolset.targets.get((*at, "schema")) if objection.at[0] == "parameters" else None
    return (target, objection.at[1:]) if target else (toolset, (*at, *objection.at))


def _setting_place(at: KeyPath, files: RequestFiles, prompt: SourceFile, toolset: SourceFile | None) -> Place:
    """Returns the file and key that give a setting: the serving config, its schema, or the prompt's header."""
    serving = files.serving
    if at == ("tools",) and toolset:
        return files.tools_place or (toolset, at)
    if serving and at[0] == "options":
        return serving, ("spec", *at)
    if serving and at[0] == OUTPUT and (schema := serving.targets.get(("spec", OUTPUT))):
        return schema, at[1:]
    if serving and serving.document.get("spec", *at) not in (None, []):
        return serving, ("spec", *at)
    key = str(at[-1] if at[0] == "sampling" else at[0])
    if in_header := _find_key(prompt.document.value, _SPELLINGS.get(key, (key.lower(),))):
        return prompt, in_header
    if key not in ("maxTokens", "reasoningEffort"):
        return prompt, ()
    # Nothing sets it, so the finding goes where it should be added.
    return (serving, ("spec", *at)) if serving else files.model_place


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


def _finding(place: Place, objection: Objection, providers: str, severity: Severity = "error") -> Finding:
    source, at = place
    return Finding.of(_RULE, source.error(at, objection.message(providers), objection.hint), severity)
