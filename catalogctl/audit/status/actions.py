"""Making next actions, and choosing among them."""

import re
import shlex
from collections.abc import Iterable
from typing import get_args

from catalogctl.audit.status.values import Action, Kind
from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.errors import CatalogError

NOTHING = Action("nothing", "nothing to do")


def command(*words: str) -> str:
    return shlex.join(["catalogctl", *words])


def commands_in(hint: str | None) -> list[str]:
    """A gate names the commands that open it."""
    return re.findall(r"`(catalogctl [^`]+)`", hint or "")


def by_urgency(actions: Iterable[Action]) -> list[Action]:
    distinct = dict.fromkeys(action for action in actions if action.kind != "nothing")
    return sorted(distinct, key=lambda action: get_args(Kind).index(action.kind))


def most_urgent(actions: Iterable[Action]) -> Action:
    return next(iter(by_urgency(actions)), NOTHING)


def cause_of(error: CatalogError) -> str:
    return f"{error.place}: {error.message}" if error.place else error.message


def fix_draft(error: CatalogError) -> Action:
    return Action("fix", mask_secrets(cause_of(error)), command("lint"))


def some(names: Iterable[str]) -> str:
    first, *rest = dict.fromkeys(names)
    return ", ".join([first, *rest]) if len(rest) < 3 else f"{first} and {len(rest):,} more"
