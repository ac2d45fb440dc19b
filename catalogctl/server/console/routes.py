"""Each route, the shape of its request, and whether a read-only console has it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from catalogctl.model.errors import UsageError
from catalogctl.server.api.refusals import Refusal
from catalogctl.server.console import editor, history, overview, plans, playground
from catalogctl.server.console.visit import Launch, Visit


class Route(NamedTuple):
    shape: Any
    work: Callable[[Visit, Any], dict[str, Any]]
    reads_only: bool = False


ROUTES = {
    "overview": Route(overview.Wanted, overview.overview, reads_only=True),
    "history": Route(history.Timeline, history.timeline, reads_only=True),
    "record": Route(history.OneRecord, history.details, reads_only=True),
    "source": Route(editor.Definition, editor.source, reads_only=True),
    "variables": Route(playground.Trial, playground.variables, reads_only=True),
    "assemble": Route(playground.Trial, playground.assemble, reads_only=True),
    "send": Route(playground.Sending, playground.send),
    "save": Route(editor.Typed, editor.save),
    "discard": Route(editor.Definition, editor.discard),
    "plan": Route(plans.Action, plans.plan),
    "confirm": Route(plans.Action, plans.confirm),
}


def answer(launch: Launch, name: str, body: bytes) -> dict[str, Any]:
    route = ROUTES.get(name)
    if route is None:
        raise Refusal(404, "not-found", "there is no such route", "Reload the page.")
    if launch.signer is None and not route.reads_only:
        raise Refusal(403, "read-only", "this console is read-only", "Start it with --key, and without --read-only.")
    try:
        question = msgspec.json.decode(body, type=route.shape)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request cannot be read: {error}", hint="Check what you typed.") from None
    visit = Visit(launch, getattr(question, "reason", ""))
    return route.work(visit, question) | {"warnings": visit.workspace.warnings}
