"""Converts a conversation's roles and images for a provider.

Prompts render in OpenAI's chat format, and such messages may stand among those in the provider's own format.
"""

import base64
import re
from collections.abc import Callable, Mapping
from typing import Any

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown
from catalogctl.request.providers.base import Body

SYSTEM_ROLES = ("system", "developer")
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,=]+=[^;,]*)*;base64,", re.IGNORECASE)
_AS_DATA = "Give the image as data:image/png;base64,… or the like."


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


def has_images(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(map(_is_image, content))


def check_image_role(provider: str, message: Body) -> None:
    if message.get("role") != "user":
        raise InvalidInput(
            f"{provider} would refuse an image outside a user message", hint="Move the image to a user message."
        )


def convert_parts(provider: str, message: Any, text: Callable[[str], Body], image: Callable[[str], Body]) -> list[Body]:
    """Returns the parts of a message that has images, with each text and each image's URL in the provider's form."""
    check_image_role(provider, message)
    parts = []
    for part in message["content"]:
        match part:
            case {"type": "text", "text": str(written), **others} if not others:
                parts.append(text(written))
            case {"type": "image_url", "image_url": {"url": str(url), **options}, **others} if not (options or others):
                parts.append(image(url))
            case _:
                raise InvalidInput(
                    f"a message in OpenAI's format has more than text and image URLs, so {provider} would refuse it",
                    hint=f"Write the message in the form that {provider} defines.",
                )
    return parts


def parse_data_url(provider: str, url: str, media_types: tuple[str, ...]) -> tuple[str, str]:
    """Returns the media type and the base64 data of a `data:` URL. No error shows the URL, which may be signed."""
    if not (header := _DATA_URL.match(url)):
        raise InvalidInput(f"the image's URL cannot be converted for {provider}, and nothing is fetched", hint=_AS_DATA)
    if (media_type := header[1].lower()) not in media_types:
        raise InvalidInput(f"{provider} would refuse the image's type", hint=f"Use one of {', '.join(media_types)}.")
    try:
        data = base64.b64decode(url[header.end() :], validate=True)
    except ValueError:
        raise InvalidInput("the image's data is not valid base64", hint=_AS_DATA) from None
    return media_type, base64.b64encode(data).decode()


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"
