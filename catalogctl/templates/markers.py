"""Roles, history and media in rendered text. Each marker holds a random number, so no value can imitate one."""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from catalogctl.model.document import shown
from catalogctl.templates.bounds import TemplateError

ROLES = {"system": "system", "developer": "developer", "user": "user", "assistant": "assistant", "model": "assistant"}
# `user:`, `# user:`, `user[name="x"]:`, or a role that the template itself takes from data: `{{ turn.role }}:`.
_ROLE_LINE = re.compile(
    r"^[ \t]*+#?[ \t]*+(?P<role>system|developer|user|assistant"
    r"""|\{\{ *+[\w.]{1,80}(?:\.role|\[['"]role['"]\]) *+\}\})"""
    r"(?P<attributes>\[\w++ *+=[^\]\n]*+\])?[ \t]*+:[ \t]*+$",
    re.IGNORECASE | re.MULTILINE,
)
_ROLE, _HISTORY, _MEDIA = "r", "h", "m"


class Markers:
    def __init__(self, prompty: bool) -> None:
        self.prompty = prompty
        self._fence = f"\0{secrets.randbits(128)}\1"
        self.history = self._marker(_HISTORY)
        self._edge = f"\2{secrets.randbits(128)}\3"

    def role(self, name: str) -> str:
        return self._marker(_ROLE + name)

    def media(self, url: str) -> str:
        return self._marker(_MEDIA + url)

    def prepared(self, template: str) -> str:
        """Role lines are found before any value goes in, so a value's own lines stay text."""
        return _ROLE_LINE.sub(lambda line: self.role(line["role"]), template) if self.prompty else template

    def verbatim(self, value: str) -> str:
        """Keeps a value's own white space from the trimming of Prompty's messages."""
        if self.prompty and (value[:1].isspace() or value[-1:].isspace()) and self._fence not in value:
            return self._edge + value + self._edge
        return value

    def split(self, role: str, text: str) -> Iterator[dict[str, Any] | None]:
        """The messages that are not blank, and None wherever the conversation goes."""
        first, *rest = text.split(self._fence)
        if len(rest) % 2:
            raise TemplateError("the template cuts a role marker apart", "Keep role markers out of filters.")
        texts, images = [first], list[str]()
        after_history = False
        for marker, following in zip(rest[::2], rest[1::2], strict=True):
            kind, argument = marker[:1], marker[1:].replace(self._edge, "")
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
            texts = [text.strip(None if beside_history else "\n").replace(self._edge, "") for text in texts]
        if images:
            parts: list[dict[str, Any]] = []
            for text, url in zip(texts, [*images, None], strict=True):
                parts += [{"type": "text", "text": text}] if text.strip() else []
                parts += [{"type": "image_url", "image_url": {"url": url}}] if url else []
            yield {"role": role, "content": parts}
        elif texts[0].strip():
            yield {"role": role, "content": texts[0]}

    def _marker(self, content: str) -> str:
        return self._fence + content + self._fence


def role_named(name: str) -> str:
    if name.lower() not in ROLES:
        raise TemplateError(f"{shown(name)} is not a role", f"Use one of {', '.join(ROLES)}.")
    return ROLES[name.lower()]


def role_attributes(template: str) -> Iterator[int]:
    """The offset of each Prompty role line that has attributes."""
    return (line.start() for line in _ROLE_LINE.finditer(template) if line["attributes"])
