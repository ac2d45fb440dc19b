"""Each route, the shape of its request, and whether a read-only console has it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from catalogctl.model.errors import UsageError
from catalogctl.server.api.refusals import Refusal
from catalogctl.server.console import editor, history, overview, plans, playground
from catalogctl.server.console.context import ConsoleConfig, RequestContext


class Route(NamedTuple):
    shape: Any
    work: Callable[[RequestContext, Any], dict[str, Any]]
    reads_only: bool = False


ROUTES = {
    "overview": Route(overview.OverviewRequest, overview.overview, reads_only=True),
    "history": Route(history.TimelineRequest, history.timeline, reads_only=True),
    "record": Route(history.RecordRequest, history.details, reads_only=True),
    "source": Route(editor.DefinitionRequest, editor.source, reads_only=True),
    "variables": Route(playground.PlaygroundRequest, playground.variables, reads_only=True),
    "assemble": Route(playground.PlaygroundRequest, playground.assemble, reads_only=True),
    "send": Route(playground.SendRequest, playground.send),
    "save": Route(editor.SaveRequest, editor.save),
    "discard": Route(editor.DefinitionRequest, editor.discard),
    "plan": Route(plans.ConsoleAction, plans.plan),
    "confirm": Route(plans.ConsoleAction, plans.confirm),
}


def answer(config: ConsoleConfig, name: str, body: bytes) -> dict[str, Any]:
    route = ROUTES.get(name)
    if route is None:
        raise Refusal(404, "not-found", "there is no such route", "Reload the page.")
    if config.signer is None and not route.reads_only:
        raise Refusal(403, "read-only", "this console is read-only", "Start it with --key, and without --read-only.")
    try:
        question = msgspec.json.decode(body, type=route.shape)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request cannot be read: {error}", hint="Check what you typed.") from None
    context = RequestContext(config, getattr(question, "reason", ""))
    return route.work(context, question) | {"warnings": context.session.warnings}
