"""Lists the console's routes, and calls the one that a request names."""

from collections.abc import Callable
from typing import Any, NamedTuple

from catalogctl.server.console import actions, editor, history, overview, playground
from catalogctl.server.console.context import ConsoleConfig, RequestContext
from catalogctl.server.errors import HttpError
from catalogctl.server.guards import parse_body


class ConsoleRoute(NamedTuple):
    schema: Any
    handler: Callable[[RequestContext, Any], dict[str, Any]]
    # A read-only console has only the routes that set this.
    reads_only: bool = False


ROUTES = {
    "overview": ConsoleRoute(overview.OverviewRequest, overview.overview, reads_only=True),
    "history": ConsoleRoute(history.TimelineRequest, history.timeline, reads_only=True),
    "record": ConsoleRoute(history.RecordRequest, history.details, reads_only=True),
    "source": ConsoleRoute(editor.DefinitionRequest, editor.source, reads_only=True),
    "variables": ConsoleRoute(playground.PlaygroundRequest, playground.variables, reads_only=True),
    "assemble": ConsoleRoute(playground.PlaygroundRequest, playground.assemble, reads_only=True),
    "send": ConsoleRoute(playground.SendRequest, playground.send),
    "save": ConsoleRoute(editor.SaveRequest, editor.save),
    "discard": ConsoleRoute(editor.DefinitionRequest, editor.discard),
    "plan": ConsoleRoute(actions.ConsoleAction, actions.plan),
    "confirm": ConsoleRoute(actions.ConsoleAction, actions.confirm),
}


def answer(config: ConsoleConfig, name: str, body: bytes) -> dict[str, Any]:
    route = ROUTES.get(name)
    if route is None:
        raise HttpError(404, "not-found", "there is no such route", "Reload the page.")
    if config.signer is None and not route.reads_only:
        raise HttpError(403, "read-only", "this console is read-only", "Start it with --key, and without --read-only.")
    request = parse_body(body, route.schema)
    context = RequestContext(config)
    return route.handler(context, request) | {"warnings": context.session.warnings}
