"""Prompts read from memory."""

from catalogctl.source.loader import Loader
from catalogctl.source.tree import MemoryTree
from catalogctl.source.write_bundle import prompt_file
from catalogctl.templates.renderer import Renderer


def read(name, text, beside=None):
    files = {f"prompts/{path}": data for path, data in {name: text, **(beside or {})}.items()}
    loader = Loader(
        MemoryTree({path: data.encode() if isinstance(data, str) else data for path, data in files.items()})
    )
    return loader.load(next(entry for entry in loader.entries("prompt") if entry.path == f"prompts/{name}"))


def render(name, text, variables=None, conversation=(), beside=None):
    messages = Renderer(read(name, text, beside).member().definition).render(variables or {}, conversation)
    return [(message["role"], message["content"]) for message in messages]


def rewritten(member):
    suffix, text = prompt_file(member)
    return read(f"copy{suffix}", text).member()
