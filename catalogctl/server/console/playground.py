"""Answers the console's playground: builds and sends a bundle's request, as published and with a draft."""

import json
import re
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from typing import Any

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Serving
from catalogctl.model.errors import CatalogError, Unreachable, UsageError
from catalogctl.model.value import replace
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.server.console.context import Digest, ProductRequest, RequestContext
from catalogctl.server.console.editor import DefinitionEditor
from catalogctl.session.json_documents import CommandFailure
from catalogctl.util.address import is_loopback
from catalogctl.util.concurrency import gather
from catalogctl.util.http_client import HttpResponse, ResponseTooLarge, bounded_request

MAX_SECONDS = 60
MAX_ANSWER_BYTES = 1024 * 1024
_URL = re.compile(r"(https?)://(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?(?:/[A-Za-z0-9._~%/-]*)?")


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
    return _each_side(context, form, lambda bundle: _masked(_shown_request(bundle, form)))


def send(context: RequestContext, form: SendRequest) -> dict[str, Any]:
    endpoint = Endpoint(form.endpoint, form.api_key)
    return _each_side(context, form, lambda bundle: endpoint.complete(_chat_request(bundle, form)))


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


def _prompt_or_agent(form: PlaygroundRequest) -> dict[str, Any]:
    kind, _, id = form.speaker.partition("/")
    return {kind: id} if kind in ("prompt", "agent") else {}


def _shown_request(bundle: Bundle, form: PlaygroundRequest) -> dict[str, Any]:
    """Returns the request in OpenAI's chat form, or in its provider's own if that would leave something out."""
    builder = RequestBuilder(bundle)
    provider = _provider_of_own_fields(bundle, builder, form)
    if provider and not form.message:
        # Those providers refuse a request that has no turn.
        form = replace(form, message="(the user's message)")
    return _request(builder, form, provider)


def _chat_request(bundle: Bundle, form: PlaygroundRequest) -> dict[str, Any]:
    builder = RequestBuilder(bundle)
    if provider := _provider_of_own_fields(bundle, builder, form):
        raise UsageError(
            f"the request has options or built-in tools for {provider}, and the playground sends only chat completions",
            hint="Copy the whole request, and send it with that provider's SDK.",
        )
    return _request(builder, form, None)


def _provider_of_own_fields(bundle: Bundle, builder: RequestBuilder, form: PlaygroundRequest) -> str | None:
    """Returns the call's provider, if it has another form than chat completions and the call has fields for it."""
    speaker = _prompt_or_agent(form)
    provider, setup = builder.provider(**speaker), builder.setup(**speaker)
    has_options = provider in bundle.follow(Serving, setup.serving_config).options
    has_own_fields = has_options or any(tool.builtin is not None for tool in setup.tools)
    return provider if has_own_fields and provider not in ("openai", SELF_HOSTED) else None


def _request(builder: RequestBuilder, form: PlaygroundRequest, provider: str | None) -> dict[str, Any]:
    speaker = _prompt_or_agent(form)
    provider = provider or (SELF_HOSTED if builder.provider(**speaker) == SELF_HOSTED else "openai")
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


class Endpoint:
    """Gets chat completions from an OpenAI-compatible API."""

    def __init__(self, url: str, api_key: str = "") -> None:
        match, api_key = _URL.fullmatch(url), api_key.strip()
        if not match:
            # The error does not quote the URL, which may hold a credential.
            raise UsageError(
                "the endpoint is not http(s)://HOST[:PORT][/PATH]", hint="Write it like http://127.0.0.1:8000/v1."
            )
        if int(match[4] or 0) > 65_535:
            raise UsageError("the endpoint's port is past 65535", hint="Write it like http://127.0.0.1:8000/v1.")
        if not re.fullmatch(r"[!-~]*", api_key):
            raise UsageError("the API key is not one word of printable ASCII", hint="Paste it again.")
        if api_key and match[1] == "http" and not is_loopback(match[2] or match[3]):
            raise UsageError("the API key would cross the network unencrypted", hint="Use https, or no key.")
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._key = api_key

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """Returns the answer's status, its text without the key or other secrets, and the seconds that it took."""
        started = time.monotonic()
        status, data = self._post(json.dumps(request).encode())
        if 300 <= status < 400:
            raise CatalogError("it redirects, which is not followed", place=self._url, hint="Name the final address.")
        text = _readable(data.decode(errors="replace"))
        if self._key:
            text = text.replace(self._key, "[the API key]").replace(json.dumps(self._key)[1:-1], "[the API key]")
        return {"status": status, "text": mask_secrets(text), "seconds": time.monotonic() - started}

    def _post(self, body: bytes) -> HttpResponse:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            return bounded_request(
                "POST", self._url, headers=headers, body=body, seconds=MAX_SECONDS, max_bytes=MAX_ANSWER_BYTES
            )
        except ResponseTooLarge:
            cause = "the answer is past the limit of 1 MiB"
            raise CatalogError(cause, place=self._url, hint="Ask for a shorter one.") from None
        except (HTTPException, OSError, ValueError) as error:
            cause = f"the endpoint did not answer ({type(error).__name__})"
            hint = f"Check the address, and that it answers within {MAX_SECONDS} seconds."
            raise Unreachable(cause, place=self._url, hint=hint) from None


def _readable(text: str) -> str:
    """Returns a completion's message and tool calls. Other JSON is indented, and other text is left as it is."""
    try:
        document = json.loads(text)
        indented = json.dumps(document, indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
    try:
        message = document["choices"][0]["message"]
        calls = (call["function"] for call in message.get("tool_calls") or ())
        parts = [message.get("content"), *(f"{call['name']}({call['arguments']})" for call in calls)]
        return "\n".join(filter(None, parts)) or indented
    except (LookupError, TypeError, AttributeError):
        return indented
