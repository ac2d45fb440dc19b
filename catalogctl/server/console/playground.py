"""Answers the console's playground: builds and sends a bundle's request, as published and with a draft."""

from collections.abc import Callable
from functools import partial
from typing import Any

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.server.console.chat_endpoint import Endpoint
from catalogctl.server.console.context import Digest, ProductRequest, RequestContext
from catalogctl.server.console.editor import DefinitionEditor
from catalogctl.session.documents import CommandFailure
from catalogctl.util.concurrency import gather


class PlaygroundRequest(ProductRequest, frozen=True, kw_only=True):
    bundle: Digest
    # This names the definition whose draft is tried.
    draft: str | None = None
    # This is prompt/ID or agent/ID. If it is empty, it means the bundle's own prompt.
    speaker: str = ""
    variables: dict[str, Any] = {}
    message: str = ""
    model: str = ""


class SendRequest(PlaygroundRequest, frozen=True, kw_only=True):
    endpoint: str
    api_key: str = ""


def variables(context: RequestContext, form: PlaygroundRequest) -> dict[str, Any]:
    sides = _each_side(context, form, lambda bundle: RequestBuilder(bundle).variables(**_prompt_or_agent(form)))
    return {"variables": {name: schema for side in sides.values() for name, schema in side.get("value", {}).items()}}


def assemble(context: RequestContext, form: PlaygroundRequest) -> dict[str, Any]:
    return _each_side(context, form, lambda bundle: _masked(_request(bundle, form)))


def send(context: RequestContext, form: SendRequest) -> dict[str, Any]:
    endpoint = Endpoint(form.endpoint, form.api_key)
    return _each_side(context, form, lambda bundle: endpoint.complete(_request(bundle, form)))


def _each_side(context: RequestContext, form: PlaygroundRequest, work: Callable[[Bundle], Any]) -> dict[str, Any]:
    published = context.published(form.product, form.bundle)
    sides: dict[str, Callable[[], Bundle]] = {"published": lambda: published}
    if definition := form.draft:
        sides["draft"] = lambda: DefinitionEditor(context, form.product, definition, form.bundle).with_draft()

    def attempt(bundle: Callable[[], Bundle]) -> dict[str, Any]:
        try:
            return {"value": work(bundle())}
        except CatalogError as error:
            return {"error": CommandFailure.of(error)}

    return dict(zip(sides, gather(partial(attempt, bundle) for bundle in sides.values()), strict=True))


def _prompt_or_agent(form: PlaygroundRequest) -> dict[str, str]:
    kind, _, id = form.speaker.partition("/")
    return {kind: id} if kind in ("prompt", "agent") else {}


def _request(bundle: Bundle, form: PlaygroundRequest) -> dict[str, Any]:
    builder, speaker = RequestBuilder(bundle), _prompt_or_agent(form)
    provider = SELF_HOSTED if builder.provider(speaker.get("agent")) == SELF_HOSTED else "openai"
    # The form has the variables of both the published bundle and the draft.
    known = builder.variables(**speaker)
    values = {name: value for name, value in form.variables.items() if name in known}
    conversation = [{"role": "user", "content": form.message}] if form.message else []
    return builder.request(provider, conversation, variables=values, model=form.model or None, **speaker)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value
