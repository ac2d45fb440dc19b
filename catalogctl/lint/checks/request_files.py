"""Lists the requests that a bundle can make, as the files that give each one. The files may be invalid."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from catalogctl.model.definitions import Agent, Definition, Skill
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath
from catalogctl.request.providers.settings import tool_names
from catalogctl.source.build_values import ROUTER_FALLBACK
from catalogctl.source.source_file import SourceFile

D = TypeVar("D", bound=Definition)
Place = tuple[SourceFile, KeyPath]


class RequestFiles(NamedTuple):
    """The files of one prompt or agent, with its own model or with one of its fallbacks."""

    prompt: SourceFile | None
    skills: tuple[SourceFile, ...]
    model: SourceFile | None
    serving: SourceFile | None
    # None stands for the whole toolset.
    tool_names: frozenset[str] | None
    # Where the model is named.
    model_place: Place
    # Where the tools are chosen, unless it has them all.
    tools_place: Place | None = None
    # Whether the model or the serving config is named but cannot be found, which another check reports.
    lacks_model: bool = False
    lacks_serving: bool = False
    # Whether it is a fallback that has the serving config of the model that it stands in for.
    borrows_serving: bool = False
    # The chat template of the engine that answers it.
    chat_template: SourceFile | None = None


def requests_of(bundle: SourceFile) -> Iterator[RequestFiles]:
    """Yields each request that `RequestBuilder` can build for the bundle's prompts and agents."""
    for request in _with_fallbacks(bundle):
        template = _chat_template(request.serving)
        if template is None and request.model is bundle.targets.get(("spec", "model")):
            template = _chat_template(bundle.targets.get(("spec", "servingConfig")))
        yield request._replace(chat_template=template)


def _chat_template(serving: SourceFile | None) -> SourceFile | None:
    return serving.targets.get(("spec", "chatTemplate")) if serving else None


def _with_fallbacks(bundle: SourceFile) -> Iterator[RequestFiles]:
    for request in _prompts_and_agents(bundle):
        yield request
        if serving := request.serving:
            places = [at for at, _ in serving.document.select("spec", "fallbacks", "*")]
            for at in places:
                fallback = _with_own(request, serving, at)
                yield fallback._replace(borrows_serving=fallback.serving is serving)
            model = serving.targets.get(ROUTER_FALLBACK)
            if model and all(serving.targets.get((*at, "model")) is not model for at in places):
                yield request._replace(model=model, model_place=(serving, ROUTER_FALLBACK), borrows_serving=True)


def _prompts_and_agents(bundle: SourceFile) -> Iterator[RequestFiles]:
    nothing = RequestFiles(bundle.targets.get(("spec", "prompt")), (), None, None, None, (bundle, ("spec", "model")))
    main = _with_own(nothing, bundle, ("spec",))
    yield main
    for at, _ in bundle.document.select("spec", "prompts", "*"):
        request = _with_own(main, bundle, at)._replace(prompt=bundle.targets.get(at))
        if isinstance(names := bundle.document.get(*at, "tools"), list):
            request = request._replace(tool_names=frozenset(map(str, names)), tools_place=(bundle, (*at, "tools")))
        yield request
    for source in targets_of_kind(bundle, "agent"):
        if agent := definition_of(source, Agent):
            skills = targets_of_kind(source, "skill")
            yield _with_own(main, source, ())._replace(
                prompt=source.targets.get(("prompt",)),
                skills=tuple(skills),
                tool_names=frozenset(tool_names(agent, filter(None, (definition_of(each, Skill) for each in skills)))),
                tools_place=(source, ("tools",)),
            )


def _with_own(request: RequestFiles, owner: SourceFile, at: KeyPath) -> RequestFiles:
    """Returns `request` with the model and the serving config that `owner` names at `at`, where it names them."""
    if owner.document.get(*at, "model"):
        model = owner.targets.get((*at, "model"))
        request = request._replace(model=model, model_place=(owner, (*at, "model")), lacks_model=model is None)
    serving = owner.targets.get((*at, "servingConfig"))
    if serving or owner.document.get(*at, "servingConfig"):
        request = request._replace(serving=serving, lacks_serving=serving is None)
    return request


def targets_of_kind(source: SourceFile, kind: str) -> list[SourceFile]:
    return [target for target in source.targets.values() if target.kind == kind]


def definition_of(source: SourceFile | None, shape: type[D]) -> D | None:
    definition = source.value.definition if source and isinstance(source.value, Member) else None
    return definition if isinstance(definition, shape) else None
