"""Writes any stored prompt as a file in the catalog's own format, with the same digest."""

import json
from typing import Any

from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.source.front_matter import could_be_front_matter
from catalogctl.source.yaml_text import yaml_text


def prompt_document(member: Member) -> dict[str, Any]:
    """Returns what a .yaml file holds for this prompt: its settings, then its `messages`."""
    document: dict[str, Any] = json.loads(member.content)
    messages = [{"role": message["role"], "content": message["content"]} for message in document.pop("messages")]
    if document.get("variables") and not any(document["variables"].values()):
        document["variables"] = list(document["variables"])
    if "conversationAt" in document:
        messages.insert(document.pop("conversationAt"), {"placeholder": "conversation"})
    return document | {"messages": messages}


def prompt_file(member: Member) -> tuple[str, str]:
    """Returns a suffix and a text: Markdown where that can hold the prompt exactly, else YAML."""
    header = prompt_document(member)
    messages = header.pop("messages")
    if len(messages) == 1 and messages[0].get("role") == "system" and _fits_a_body(messages[0]["content"]):
        suffix, text = _with_front_matter(header, messages[0]["content"])
    else:
        suffix, text = ".yaml", yaml_text(header | {"messages": messages})
    if len(text.encode()) > MAX_FILE_BYTES:
        return ".json", json.dumps(header | {"messages": messages}, separators=(",", ":"), ensure_ascii=False)
    return suffix, text


def _fits_a_body(text: str) -> bool:
    return bool(text.strip()) and not text.endswith("\n") and "\0" not in text


def _with_front_matter(header: dict[str, Any], text: str) -> tuple[str, str]:
    needs_fence = header or could_be_front_matter(text) or text.startswith("\ufeff")
    front_matter = f"---\n{yaml_text(header) if header else ''}---\n" if needs_fence else ""
    suffix = ".jinja" if header.get("syntax") == "chat-template" else ".md"
    # Reading turns CRLF into LF, so a CR that belongs to the text is doubled.
    return suffix, front_matter + f"{text}\n".replace("\r\n", "\r\r\n")
