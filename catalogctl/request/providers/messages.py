"""Reads a conversation, in which plain messages may stand among those in a provider's own format."""

from collections.abc import Mapping
from typing import Any

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown

SYSTEM_ROLES = ("system", "developer")


def is_plain(message: Any) -> bool:
    """Returns whether the message has only a role and text."""
    return isinstance(message, dict) and len(message) == 2 and "role" in message and type(message.get("content")) is str


def count_system(messages: list[Any]) -> int:
    """Returns how many plain system messages come first."""
    count = 0
    for message in messages:
        if not (is_plain(message) and message["role"] in SYSTEM_ROLES):
            break
        count += 1
    return count


def split_system(messages: list[Any]) -> tuple[list[str], list[Any]]:
    """Returns the texts of the leading system messages, without the empty ones that providers refuse, and the rest."""
    count = count_system(messages)
    return [message["content"] for message in messages[:count] if message["content"].strip()], messages[count:]


def provider_role(provider: str, message: dict[str, Any], roles: Mapping[str, str]) -> str:
    role = message.get("role")
    if isinstance(role, str) and role in roles:
        return roles[role]
    if role in SYSTEM_ROLES:
        raise InvalidInput(
            f"{provider} would refuse a system message that is not plain text at the start",
            hint="Move it to the start, or make it a user message.",
        )
    raise unsupported_message(provider, f"the role {shown(role) if isinstance(role, str) else 'missing'}")


def unsupported_message(provider: str, what: str) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse a message with {what}",
        hint=f"Give a role and text alone, or a message in the form that {provider} defines.",
    )
