"""Reads skills. A skill is a folder with a SKILL.md, and every other file in it is a resource."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from catalogctl.model.definitions import Resource, Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MIB
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import Document, KeyPath, decode_text, shown
from catalogctl.source.front_matter import parse_text_prompt
from catalogctl.source.source_file import SourceFile

SUFFIX = "/skill.md"
PROMPTS = ("metadata", "catalog.corp/prompts")
TOOLS = ("metadata", "catalog.corp/tools")


def without_resources(paths: Sequence[str]) -> list[str]:
    """Returns the SKILL.md of each outermost skill, and the files that belong to no skill."""
    main_files = {
        posixpath.dirname(path): path for path in paths if path.lower().endswith(SUFFIX) and path.count("/") > 1
    }

    def owner(path: str) -> str:
        folders = map(str, reversed(PurePosixPath(path).parents))
        return next((main_files[folder] for folder in folders if folder in main_files), path)

    return [path for path in paths if owner(path) == path]


def names_at(document: Document, at: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yields the names at a key path. They are a list, or one text with commas or spaces, as skills' metadata needs."""
    written = document.get(*at)
    if isinstance(written, str):
        written = re.findall(r"[^\s,]+", written)
    names = written if isinstance(written, list) else []
    return (((*at, index), name) for index, name in enumerate(names) if isinstance(name, str))


def parse_skill(source: SourceFile, text: str) -> None:
    parse_text_prompt(source, text, free_text=True)
    folder = posixpath.dirname(source.path)
    size = 0
    for path in sorted(source.tree.files(folder)):
        if path != posixpath.normpath(source.path):
            size += len(source.read_beside(posixpath.relpath(path, folder or ".")))
        if size > MAX_BUNDLE_BYTES:
            message = f"the skill's files are past the limit of {MAX_BUNDLE_BYTES // MIB} MiB a bundle"
            raise source.error((), message, "Move the large ones out of its folder.")
    if source.document.value is None:
        raise source.error(
            (), "the skill has no front matter", "Start it with `name` and `description` between '---' lines."
        )


def build_skill(source: SourceFile) -> Member:
    header = dict(source.document.value)
    metadata = {
        key: value for key, value in (header.pop("metadata", None) or {}).items() if key not in (PROMPTS[1], TOOLS[1])
    }
    folder = posixpath.dirname(source.path) or "."
    resources = {posixpath.relpath(path, folder): _resource(data, path) for path, data in source.included.items()}
    for name in resources:
        if not is_resource_path(name):
            raise source.error((), f"{shown(name)} cannot be a file's name on every system", "Rename it, without ':'.")
    skill = Skill(
        name=header.pop("name"),
        description=header.pop("description"),
        instructions=source.passages[0].text,
        prompts=source.links(*PROMPTS),
        tools=tuple(sorted({name for _, name in names_at(source.document, TOOLS)})),
        resources=resources,
        header=header | ({"metadata": metadata} if metadata else {}),
    )
    return Member.of(source.id, skill)


def is_resource_path(path: str) -> bool:
    return path.isprintable() and not re.search(r"[\\:]|(^|/)(\.|/|$)", path)


def _resource(data: bytes, path: str) -> Resource:
    """Reads a resource. Text is normalised like any source file, so that line ends change no digest."""
    try:
        return Resource(text=decode_text(data, path).rstrip("\n").lstrip("\ufeff"))
    except InvalidInput:
        return Resource(data=data)
