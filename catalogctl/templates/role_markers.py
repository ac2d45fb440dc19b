"""Marks roles, history and images in a template's output, and splits that output into messages at the markers."""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from catalogctl.model.parse_yaml_json import shown
from catalogctl.templates.limits import Part, TemplateError

_ROLES = {"system": "system", "developer": "developer", "user": "user", "assistant": "assistant", "model": "assistant"}
# `user:`, `# user:`, `user[name="x"]:`, or a role that the template itself takes from data: `{{ turn.role }}:`.
_ROLE_LINE = re.compile(
    r"^[ \t]*+#?[ \t]*+(?P<role>system|developer|user|assistant"
    r"""|\{\{ *+[\w.]{1,80}(?:\.role|\[['"]role['"]\]) *+\}\})"""
    r"(?P<attributes>\[\w++ *+=[^\]\n]*+\])?[ \t]*+:[ \t]*+$",
    re.IGNORECASE | re.MULTILINE,
)
_ROLE, _HISTORY, _MEDIA = "r", "h", "m"


class Markers:
    """The markers of one prompt. Each holds a random number, so that no variable's value can imitate one."""

    def __init__(self, prompty: bool) -> None:
        self.prompty = prompty
        self._delimiter = f"\0{secrets.randbits(128)}\1"
        self.history = self._marker(_HISTORY)
        self._space_guard = f"\2{secrets.randbits(128)}\3"

    def role(self, name: str) -> str:
        return self._marker(_ROLE + name)

    def media(self, url: str) -> str:
        return self._marker(_MEDIA + url)

    def prepared(self, template: str) -> str:
        """Replaces Prompty's role lines with markers.

        It runs before any value goes in, so a value's lines stay text.
        """
        return _ROLE_LINE.sub(lambda line: self.role(line["role"]), template) if self.prompty else template

    def verbatim(self, value: str) -> str:
        """Returns `value` marked so that trimming a Prompty message leaves its own white space alone."""
        if self.prompty and (value[:1].isspace() or value[-1:].isspace()) and self._delimiter not in value:
            return self._space_guard + value + self._space_guard
        return value

    def split(self, role: str, text: str) -> Iterator[dict[str, Any] | None]:
        """Yields the messages in `text` that are not blank, and None wherever the conversation goes."""
        first, *rest = text.split(self._delimiter)
        if len(rest) % 2:
            raise TemplateError("the template cuts a role marker apart", "Keep role markers out of filters.")
        texts, images = [first], list[str]()
        after_history = False
        for marker, following in zip(rest[::2], rest[1::2], strict=True):
            kind, argument = marker[:1], marker[1:].replace(self._space_guard, "")
            if kind == _MEDIA:
                images.append(argument)
                texts.append(following)
            else:
                yield from self._message(role, texts, images, after_history or kind == _HISTORY)
                texts, images, after_history = [following], [], kind == _HISTORY
                if kind == _HISTORY:
                    yield None
                    role = role if self.prompty else "assistant"
                else:
                    role = role_named(argument)
        yield from self._message(role, texts, images, after_history)

    def _message(
        self, role: str, texts: list[str], images: Sequence[str], beside_history: bool
    ) -> Iterator[dict[str, Any]]:
        if self.prompty:
            texts = [text.strip(None if beside_history else "\n").replace(self._space_guard, "") for text in texts]
        if images:
            parts: list[dict[str, Any]] = []
            for text, url in zip(texts, [*images, None], strict=True):
                if text.strip():
                    parts.append({"type": "text", "text": text})
                if url:
                    parts.append({"type": "image_url", "image_url": {"url": url}})
            yield {"role": role, "content": parts}
        elif texts[0].strip():
            yield {"role": role, "content": texts[0]}

    def _marker(self, content: str) -> str:
        return self._delimiter + content + self._delimiter


def role_named(name: object, part: Part = 0, line: int = 1) -> str:
    """Returns the role that a template means by `name`, or raises an error at that place."""
    role = _ROLES.get(str(name).lower())
    if role is None:
        raise TemplateError(f"{shown(name)} is not a role", f"Use one of {', '.join(_ROLES)}.", part, line)
    return role


def role_attributes(template: str) -> Iterator[int]:
    """Yields the offset of each Prompty role line that has attributes."""
    return (line.start() for line in _ROLE_LINE.finditer(template) if line["attributes"])
