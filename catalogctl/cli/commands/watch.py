import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import Products, StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.server_memory import collect_garbage_regularly
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.views.events import event_json, show_event, slack_message
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import CatalogError, UsageError
from catalogctl.model.names import product_name
from catalogctl.model.times import format_instant, parse_duration, parse_instant, utc_now
from catalogctl.notify.delivery import EventDelivery
from catalogctl.notify.events import WatchEvent
from catalogctl.notify.positions import StateFile, WatchState
from catalogctl.notify.watcher import LabelWatcher
from catalogctl.notify.webhook import SECRET_VARIABLE, WebhookSender, WebhookUrl
from catalogctl.session.json_documents import CommandFailure, JsonDocument

_URL_VARIABLE = "CATALOG_WEBHOOK"
_FORMATS = {
    "cloudevents": ("application/cloudevents+json; charset=utf-8", event_json),
    "slack": ("application/json", slack_message),
}


class WatchOutput(JsonDocument):
    delivered: int
    # These are what the last poll found wrong.
    problems: list[CommandFailure]
    position_file: str


def watch_command(
    invocation: Invocation,
    session: StoreSession,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar=_URL_VARIABLE, help="Post each event here; else print it.")
    ] = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help="cloudevents or slack; else slack for a URL of Slack's."),
    ] = None,
    products: Products = None,
    once: Annotated[bool, typer.Option("--once", help="Send what is new and exit, as for cron.")] = False,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="The time between polls.")] = "30s",
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="On a first start, also send what happened since then.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Keep the position under this name; else under the URL's hash."),
    ] = None,
) -> Report[WatchOutput]:
    """Each event is sent at least once, in order for its label, and the next run goes on where this one stopped. Set
    CATALOG_WEBHOOK_SECRET to sign them. With --json and no webhook, it prints one CloudEvent a line and nothing else.

    Example:
      catalogctl watch --product support-agent
      catalogctl watch --webhook https://events.example.com/catalog --once
    """
    prints_json = invocation.as_json and not webhook
    if prints_json:
        invocation.as_json = False
    send, destination = _destination(webhook, form, prints_json)
    seconds = parse_duration(interval).total_seconds()
    if not seconds:
        raise UsageError("--interval must be at least 1s", hint="For a single poll, use --once.")
    since = parse_instant(start, "--from") if start else None
    if since and since > utc_now():
        raise UsageError(f"--from {start} is in the future", hint="A date without a time begins at midnight in UTC.")
    named = sorted(set(map(product_name, products or ())))
    # A mistake in the settings ends the command here. Once it polls, it outlasts a file that is being replaced.
    _ = session.trust, session.memory

    file = StateFile(session.store.location, f"name {name}" if name else destination)
    invocation.cleanup.enter_context(file.locked())
    delivery = EventDelivery(_starting_state(file, named, since), file, send)
    watcher = LabelWatcher(session, delivery, seconds)
    problems: Sequence[CatalogError] = []
    if once:
        problems = list({str(each): each for each in watcher.poll()}.values())
        session.warn(*watcher.warnings, *map(str, problems[1:]))
    else:
        _poll_until_stopped(watcher, seconds)

    def show(out: Terminal) -> None:
        # Cron mails all that a job prints.
        if webhook and delivery.delivered and sys.stdout.isatty():
            out.line(f"Sent {counted(delivery.delivered, 'event')}.")

    output = WatchOutput(delivery.delivered, list(filter(None, map(CommandFailure.of, problems))), str(file.path))
    return Report(output, show, problems[0] if problems else None)


def _destination(webhook: str | None, form: str | None, as_json: bool) -> tuple[Callable[[WatchEvent], None], str]:
    """Returns the function that delivers an event, and what tells this destination from others."""
    if form and form not in _FORMATS:
        raise UsageError("--format is neither cloudevents nor slack", hint="Give one of those.")
    if webhook:
        target = WebhookUrl(webhook)
        content_type, encode = _FORMATS[form or ("slack" if target.is_slack else "cloudevents")]
        return WebhookSender(target, content_type, encode, os.environ.get(SECRET_VARIABLE)).send, target.url.url
    if _URL_VARIABLE in os.environ:
        raise UsageError(f"{_URL_VARIABLE} is empty", hint="Give it the URL, or unset it to print the events.")
    if form:
        raise UsageError("--format is for a webhook", hint=f"Add --webhook, or set {_URL_VARIABLE}.")
    return partial(_print, as_json=as_json), "stdout"


def _print(event: WatchEvent, as_json: bool) -> None:
    if as_json:
        print(event_json(event).decode())
    else:
        show_event(Terminal(sys.stdout), event)
    # The position is saved next, so the event must have left this process.
    sys.stdout.flush()


def _starting_state(file: StateFile, products: list[str], since: datetime | None) -> WatchState:
    saved = file.load()
    if saved and saved.products == products:
        if since:
            _tell(f"--from is for a first start, so this run resumes. To start over, delete {file.path}.")
        return saved
    # Products that join the watch begin as at a first start, and the others keep their positions.
    state = saved or WatchState(products, None)
    state.products, state.starting = products, state.starting or since or utc_now()
    file.save(state)
    if saved is None:
        _tell(f"This is a first start: it sends what happens from {format_instant(state.starting)} on.")
    return state


def _poll_until_stopped(watcher: LabelWatcher, seconds: float) -> None:
    """Tells of each problem when it begins, and when all are over."""
    collect_garbage_regularly()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    told: set[str] = set()
    had_problems = False
    with suppress(KeyboardInterrupt):
        while True:
            problems = watcher.poll()
            lines = [*(f"error: {each}" for each in problems), *(f"warning: {each}" for each in watcher.warnings)]
            for line in dict.fromkeys(lines):
                if line not in told:
                    _tell(f"{format_instant(utc_now())} {line}")
            if had_problems and not problems:
                _tell(f"{format_instant(utc_now())} All is read and delivered again.")
            told, had_problems = set(lines), bool(problems)
            time.sleep(seconds)
    signal.signal(signal.SIGTERM, before)


def _tell(line: str) -> None:
    Terminal(sys.stderr).line(line)
    sys.stderr.flush()
