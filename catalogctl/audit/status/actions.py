"""Makes the next actions of a status, and chooses among them."""

from collections.abc import Iterable
from typing import get_args

from catalogctl.audit.status.documents import Action, ActionKind
from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.errors import CatalogError, command_line

NOTHING = Action("nothing", "nothing to do")


def by_urgency(actions: Iterable[Action]) -> list[Action]:
    distinct = dict.fromkeys(action for action in actions if action.kind != "nothing")
    return sorted(distinct, key=lambda action: get_args(ActionKind).index(action.kind))


def most_urgent(actions: Iterable[Action]) -> Action:
    return next(iter(by_urgency(actions)), NOTHING)


def cause_of(error: CatalogError) -> str:
    return f"{error.place}: {error.message}" if error.place else error.message


def fix_draft(error: CatalogError) -> Action:
    return Action("fix", mask_secrets(cause_of(error)), command_line("lint"))
