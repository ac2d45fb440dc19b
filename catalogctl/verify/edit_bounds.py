"""Part of check 8: what an operator's edit may change in the bundle that it is made from."""

from collections.abc import Collection, Iterator

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Agent, Link, Model, Serving, Skill, Toolset
from catalogctl.model.engine_args import weight_arguments
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member

# A definition's kind and id.
DefinitionName = tuple[str, str]


def forbidden_change(base: Bundle, bundle: Bundle, owned: Collection[DefinitionName]) -> str | None:
    """Returns what `bundle` changes in `base` that an operator may not, or None."""
    if _what_answers(bundle) != _what_answers(base):
        return "the weights or the image"
    try:
        fits = base.with_members(m for m in bundle.members if (m.kind, m.id) in owned).digest == bundle.digest
    except InvalidInput:
        fits = False
    if fits:
        return next(_by_reference(base, bundle, owned), None)
    versions = {(member.kind, member.id): member.version for member in base.members}
    others = [m for m in bundle.members if versions.get((m.kind, m.id)) != m.version]
    foreign = [f"{m.kind}/{m.id}" for m in others if (m.kind, m.id) not in owned or (m.kind, m.id) not in versions]
    return f"{', '.join(foreign)}, which code owns" if foreign else "the bundle's own fields"


def _what_answers(bundle: Bundle) -> tuple[object, ...]:
    return bundle.outside_digests, _engines(bundle), list(_engine_settings(bundle))


def _engines(bundle: Bundle) -> dict[DefinitionName, object]:
    """Returns the model of each member that uses a self-hosted one. Its name also decides what answers."""
    found: dict[DefinitionName, object] = {}
    for member in bundle.members:
        link = _model_of(bundle, member)
        model = bundle.follow(Model, link) if link else None
        of_bundle = link == bundle.spec.model and (bundle.weight_digest or bundle.serving_image)
        if member.kind in ("model", "agent") and (
            of_bundle or (model and (model.weight_digest or model.serving_image))
        ):
            found[member.kind, member.id] = model
    return found


def _engine_settings(bundle: Bundle) -> Iterator[tuple[str, str, object]]:
    """Yields what each serving config, and each agent through its own, says of which weights answer a request."""
    for member in bundle.members:
        link = _serving_of(bundle, member)
        if link is None:
            continue
        serving = bundle.follow(Serving, link)
        settings = (
            serving.router.fallback_model if serving.router else None,
            weight_arguments(serving.engine.args) if serving.engine else None,
            # A fallback can take requests to a self-hosted model, or away from one to a provider.
            [fallback.model.id for fallback in serving.fallbacks] if bundle.outside_digests else None,
        )
        yield from ((member.kind, member.id, setting) for setting in settings if setting)


def _serving_of(bundle: Bundle, member: Member) -> Link | None:
    if isinstance(member.definition, Agent):
        return member.definition.serving_config or bundle.spec.serving_config
    return member.link if member.kind == "serving" else None


def _model_of(bundle: Bundle, member: Member) -> Link | None:
    if isinstance(member.definition, Agent):
        return member.definition.model or bundle.spec.model
    return member.link if member.kind == "model" else None


def _by_reference(base: Bundle, bundle: Bundle, owned: Collection[DefinitionName]) -> Iterator[str]:
    """Yields the changed references to what code owns. Dropping a guardrail changes as much as rewriting it."""
    for new in bundle.members:
        old = base.member(new.kind, new.id)
        assert old
        if isinstance(old.definition, Toolset) and isinstance(new.definition, Toolset):
            moved = _dropped_schemas(old.definition, new.definition, owned)
        else:
            moved = {name for use in _uses(base, old) ^ _uses(bundle, new) for name in use}
        for kind, id in sorted(moved.difference(owned)):
            yield f"the use that {new.kind}/{new.id} makes of {kind}/{id}, which code owns"
        toolset = bundle.spec.toolset.id
        if ("toolset", toolset) not in owned and (gained := _tools(bundle, new) - _tools(base, old)):
            yield f"who may call {min(gained)} of toolset/{toolset}, which code owns"


def _uses(bundle: Bundle, member: Member) -> set[tuple[DefinitionName, ...]]:
    """Returns each reference of a member, with those that it leaves to the bundle. A fallback is a pair of them."""
    links = [*member.definition.links(), ("model", _model_of(bundle, member)), ("serving", _serving_of(bundle, member))]
    uses: set[tuple[DefinitionName, ...]] = {((kind, link.id),) for kind, link in links if link}
    if isinstance(member.definition, Serving):
        for fallback in member.definition.fallbacks:
            serving = fallback.serving_config or member.link
            uses.add((("model", fallback.model.id), ("serving", serving.id)))
    return uses


def _dropped_schemas(old: Toolset, new: Toolset, owned: Collection[DefinitionName]) -> set[DefinitionName]:
    """Returns the schemas of code that a handler no longer uses. A whole tool may be removed with its schema."""
    left: set[DefinitionName] = set()
    for tool in new.tools:
        before = [item.schema for item in old.tools if (item.handler or item.name) == (tool.handler or tool.name)]
        names = {("schema", link.id) for link in before if link}
        if all(before) and not (tool.schema and ("schema", tool.schema.id) in names):
            left |= names.difference(owned)
    return left


def _tools(bundle: Bundle, member: Member) -> set[str]:
    agent = member.definition
    if not isinstance(agent, Agent):
        return set()
    return set(agent.tools).union(*(bundle.follow(Skill, link).tools for link in agent.skills))
