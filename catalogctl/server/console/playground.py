"""The request that a published bundle makes, beside the one that it would make with a draft."""

from collections.abc import Callable
from functools import partial
from typing import Any

from catalogctl.cli.report import Failure
from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError
from catalogctl.request.builder import Assembly
from catalogctl.request.providers import SELF_HOSTED
from catalogctl.server.console.editor import Editing
from catalogctl.server.console.endpoint import Endpoint
from catalogctl.server.console.visit import Digest, Question, Visit
from catalogctl.util.concurrency import gather


class Trial(Question, frozen=True, kw_only=True):
    bundle: Digest
    # The definition whose draft is tried.
    draft: str | None = None
    # prompt/ID or agent/ID; else the bundle's own prompt.
    speaker: str = ""
    variables: dict[str, Any] = {}
    message: str = ""
    model: str = ""


class Sending(Trial, frozen=True, kw_only=True):
    endpoint: str
    api_key: str = ""


def variables(visit: Visit, trial: Trial) -> dict[str, Any]:
    sides = _each_side(visit, trial, lambda bundle: Assembly(bundle).variables(**_speaker(trial)))
    return {"variables": {name: schema for side in sides.values() for name, schema in side.get("value", {}).items()}}


def assemble(visit: Visit, trial: Trial) -> dict[str, Any]:
    return _each_side(visit, trial, lambda bundle: _masked(_request(bundle, trial)))


def send(visit: Visit, trial: Sending) -> dict[str, Any]:
    endpoint = Endpoint(trial.endpoint, trial.api_key)
    return _each_side(visit, trial, lambda bundle: endpoint.complete(_request(bundle, trial)))


def _each_side(visit: Visit, trial: Trial, work: Callable[[Bundle], Any]) -> dict[str, Any]:
    published = visit.published(trial.product, trial.bundle)
    sides: dict[str, Callable[[], Bundle]] = {"published": lambda: published}
    if definition := trial.draft:
        sides["draft"] = lambda: Editing(visit, trial.product, definition, trial.bundle).with_draft()

    def attempt(bundle: Callable[[], Bundle]) -> dict[str, Any]:
        try:
            return {"value": work(bundle())}
        except CatalogError as error:
            return {"error": Failure.of(error)}

    return dict(zip(sides, gather(partial(attempt, bundle) for bundle in sides.values()), strict=True))


def _speaker(trial: Trial) -> dict[str, str]:
    kind, _, id = trial.speaker.partition("/")
    return {kind: id} if kind in ("prompt", "agent") else {}


def _request(bundle: Bundle, trial: Trial) -> dict[str, Any]:
    assembly, speaker = Assembly(bundle), _speaker(trial)
    provider = SELF_HOSTED if assembly.provider(speaker.get("agent")) == SELF_HOSTED else "openai"
    # The form has the variables of both sides.
    known = assembly.variables(**speaker)
    values = {name: value for name, value in trial.variables.items() if name in known}
    conversation = [{"role": "user", "content": trial.message}] if trial.message else []
    return assembly.request(provider, conversation, variables=values, model=trial.model or None, **speaker)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value
