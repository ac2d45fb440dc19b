"""Lists the console's routes, and calls the one that a request names."""

from collections.abc import Callable
from typing import Any, NamedTuple

from catalogctl.server.console import editor, history, overview, plans, playground
from catalogctl.server.console.visit import Launch, Visit
from catalogctl.server.errors import HttpError
from catalogctl.server.guards import parse_body


class ConsoleRoute(NamedTuple):
    shape: Any
    work: Callable[[Visit, Any], dict[str, Any]]
    # A read-only console has only the routes that set this.
    reads_only: bool = False


ROUTES = {
    "overview": ConsoleRoute(overview.Wanted, overview.overview, reads_only=True),
    "history": ConsoleRoute(history.Timeline, history.timeline, reads_only=True),
    "record": ConsoleRoute(history.OneRecord, history.details, reads_only=True),
    "source": ConsoleRoute(editor.Definition, editor.source, reads_only=True),
    "variables": ConsoleRoute(playground.Trial, playground.variables, reads_only=True),
    "assemble": ConsoleRoute(playground.Trial, playground.assemble, reads_only=True),
    "send": ConsoleRoute(playground.Sending, playground.send),
    "save": ConsoleRoute(editor.Typed, editor.save),
    "discard": ConsoleRoute(editor.Definition, editor.discard),
    "plan": ConsoleRoute(plans.Action, plans.plan),
    "confirm": ConsoleRoute(plans.Action, plans.confirm),
}


def answer(launch: Launch, name: str, body: bytes) -> dict[str, Any]:
    route = ROUTES.get(name)
    if route is None:
        raise HttpError(404, "not-found", "there is no such route", "Reload the page.")
    if launch.signer is None and not route.reads_only:
        raise HttpError(403, "read-only", "this console is read-only", "Start it with --key, and without --read-only.")
    question = parse_body(body, route.shape)
    visit = Visit(launch, getattr(question, "reason", ""))
    return route.work(visit, question) | {"warnings": visit.workspace.warnings}
