"""Writes the operators' versions into a checkout, and keeps the comments and layout of the files that it rewrites."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ruamel.yaml.error import YAMLError

from catalogctl.model.definitions import Prompt, Serving, Skill
from catalogctl.model.errors import Conflict, InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.model.value import Value
from catalogctl.source.catalog import Catalog
from catalogctl.source.edit_yaml import (
    STRUCTURED,
    comments_in,
    edited_yaml,
    old_positions,
    same_data,
    split_yaml,
    unused_backup_path,
)
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.file_tree import ChangedTree, Tree
from catalogctl.source.front_matter import could_be_front_matter
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile
from catalogctl.source.write_bundle import member_document, member_files
from catalogctl.util.files import disk_errors, write_atomically
from catalogctl.verify.ownership import OwnedDefinition


class Update(Value):
    """The files to write and to remove for one definition."""

    definition: str
    written: dict[str, bytes]
    removed: list[str]


def plan_updates(catalog: Catalog, owned: Iterable[OwnedDefinition], *, force: bool = False) -> list[Update]:
    """Returns an update for each definition whose file is behind, and checks that the new files load to its version.

    Raises Conflict if such a file has changes of its own, unless `force` is set.
    """
    behind: dict[str, Member] = {}
    versions: dict[str, bytes] = {}
    for item in owned:
        name, newest = f"{item.kind}/{item.id}", item.versions[-1]
        if versions.setdefault(name, newest.version) != newest.version:
            raise Conflict(f"two products have different versions of {name}", hint="Pull one product at a time.")
        source = catalog.loader.by_id(item.kind, item.id)
        if source and source.value and source.member().version == newest.version:
            continue
        if source and not force and not (source.value and item.has_had(source.member())):
            hint = "Nothing was written. Set those changes aside, or overwrite them with --force."
            raise Conflict("the file has changes that the operators' version lacks", place=source.path, hint=hint)
        behind[name] = newest
    updates: dict[str, Update] = {}
    tree = catalog.loader.tree
    for name in sorted(behind, key=lambda name: _rank(behind[name])):
        updates[name] = update = _checked_update(catalog, tree, behind[name])
        tree = ChangedTree(tree, update.written, update.removed)
    return [updates[name] for name in behind]


def _rank(member: Member) -> tuple[int, bool]:
    """Puts what is referenced before what references it, so that each file is checked against the updated others."""
    has_fallbacks = isinstance(member.definition, Serving) and bool(member.definition.fallbacks)
    return list(KINDS).index(member.kind), has_fallbacks


def apply_updates(catalog: Catalog, updates: Iterable[Update]) -> None:
    with disk_errors(catalog.root):
        for update in updates:
            for path, data in update.written.items():
                write_atomically(catalog.root / path, data)
            for path in update.removed:
                old = catalog.root / path
                # Where names ignore case, a removed file can be one that was just written under another spelling.
                if not (old.exists() and any(old.samefile(catalog.root / new) for new in update.written)):
                    old.unlink(missing_ok=True)


def _checked_update(catalog: Catalog, tree: Tree, new: Member) -> Update:
    """Returns the first way to write `new` that loads to exactly that version."""
    name, source = f"{new.kind}/{new.id}", catalog.loader.by_id(new.kind, new.id)
    old_paths = [source.path, *(source.included if new.kind == "skill" else ())] if source else []
    cause = ""
    for files in _ways_to_write(catalog, source, new):
        removed = sorted(set(old_paths) - set(files))
        loaded = Loader(ChangedTree(tree, files, removed)).by_id(new.kind, new.id)
        if loaded and loaded.value and loaded.member().version == new.version:
            return Update(name, files, removed)
        errors = [problem.error for each in loaded.closure() for problem in each.problems] if loaded else []
        cause = f" ({errors[0].place}: {errors[0].message})" if errors else ""
    raise InvalidInput(
        f"the operators' version of {name} would not load in this catalog{cause}",
        hint="Nothing was written. Run `catalogctl lint`, and correct the files that it references.",
    )


def _ways_to_write(catalog: Catalog, source: SourceFile | None, new: Member) -> Iterator[dict[str, bytes]]:
    """Yields sets of files that may hold `new`, starting with the one that changes the user's file least."""
    exported = member_files(new)
    if source is None:
        yield exported
        return
    path, data = exported.popitem()  # What remains is a skill's resources.
    original = catalog.loader.tree.read(source.path)
    if len(original) > MAX_FILE_BYTES:  # The loader stops at its limit, and the backup must be whole.
        with disk_errors(catalog.root):
            original = (catalog.root / source.path).read_bytes()
    backup = {unused_backup_path(catalog.root, source.path): original}
    if source.value:
        for text in _edited_texts(source, new):
            line_end = "\r\n" if b"\r\n" in original else "\n"
            yield exported | {source.path: text.replace("\r\n", "\r\r\n").replace("\n", line_end).encode()}
        if original in member_files(source.member()).values():
            backup = {}  # The file holds nothing but the old version.
    if new.kind != "prompt":
        if source.path.lower().endswith(".json") and not path.endswith(".json"):
            data = _json_text(member_document(new), "").encode()
        path = source.path
    yield backup | exported | {path: _with_comments_of(source, path, data.decode()).encode()}
    yield backup | exported | {path: data}


def _edited_texts(source: SourceFile, new: Member) -> Iterator[str]:
    """Yields the text of a valid source file with the changes that lead to `new`, in each way that they might fit."""
    written = source.document.value
    before, after = member_document(source.member()), member_document(new)
    definition, body = new.definition, None
    if isinstance(definition, Skill):
        body = definition.instructions
    elif isinstance(definition, Prompt) and not source.path.lower().endswith(STRUCTURED):
        if len(after["messages"]) != 1:
            return
        for header in (before, after):
            if cache := header.pop("messages")[0].get("cache"):
                header["cache"] = cache
        written, body = written or {}, definition.messages[0].content
    documents = [_with_pins(source, _merged(written, before, after), new.digest)]
    if isinstance(definition, Prompt):
        # Other tools' formats have their own keys for the settings, and a template can imply its variables.
        documents = [_with_text_and_sampling(source, definition, before, after), *documents, documents[0] | after]
    above, old_yaml, below = split_yaml(source)
    for document in documents:
        if source.path.lower().endswith(".json"):
            yield _json_text(document, old_yaml)
            continue
        try:
            new_yaml = edited_yaml(old_yaml, written, document, "the operators' version")
        except YAMLError:  # ruamel.yaml refuses a few texts that libyaml reads.
            return
        if body is not None and not document:
            new_yaml = re.sub(r"(?m)^\{\}\n", "", new_yaml)  # Front matter that lost its last key needs no braces.
        if body is None:
            yield new_yaml
        elif above or new_yaml or could_be_front_matter(body):
            yield (above or "---\n") + new_yaml + (below or "---\n") + body + "\n"
        else:
            yield body + "\n"


def _with_pins(source: SourceFile, document: Any, digest: str) -> Any:
    """Returns the file's data with `digest` wherever the file pins its own."""
    for at in KINDS[source.kind].own_pins:
        if source.document.get(*at):
            document = _with_value(document, at, digest)
    return document


def _with_value(mapping: dict[str, Any], at: tuple[str, ...], value: Any) -> dict[str, Any]:
    return mapping | {at[0]: _with_value(mapping[at[0]], at[1:], value) if at[1:] else value}


def _with_text_and_sampling(source: SourceFile, prompt: Prompt, before: dict[str, Any], after: dict[str, Any]) -> Any:
    """Returns the file's data with the new messages, and new values for the sampling settings that it has."""
    document = json.loads(json.dumps(source.document.value or {}))  # Unlike deepcopy, this separates aliases.
    if "messages" in after:
        document["messages"] = _merged(document["messages"], before["messages"], after["messages"])
    for setting, (*parents, key) in source.details.places.items():
        if (value := getattr(prompt.sampling, setting, None)) is not None:
            holder = document
            for step in parents:
                holder = holder[step]
            holder[key] = int(value) if isinstance(value, float) and value.is_integer() else value
    return document


def _json_text(value: Any, old_text: str) -> str:
    indent = re.search(r"^[ \t]+", old_text, re.MULTILINE)
    return json.dumps(value, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _merged(written: Any, before: Any, after: Any, key: str = "") -> Any:
    """Returns `written` with the changes from `before` to `after`.

    `written` is the user's spelling of `before`. It can also have keys that are no part of a version, which stay.
    """
    if same_data(before, after):
        return written
    if isinstance(written, dict) and isinstance(before, dict) and isinstance(after, dict):
        merged = {name: value for name, value in written.items() if name in after or name not in before}
        for name, value in after.items():
            if name not in before or not same_data(before[name], value):
                merged[name] = _merged(written.get(name), before[name], value, name) if name in before else value
        # The order of a schema's properties is part of its version.
        return {name: merged[name] for name in after if name in merged} | merged if key == "properties" else merged
    if all(isinstance(each, list) for each in (written, before, after)) and len(written) == len(before):
        return [
            _merged(written[index], before[index], item) if index is not None and isinstance(item, dict) else item
            for index, item in zip(old_positions(before, after), after, strict=True)
        ]
    return after


def _with_comments_of(source: SourceFile, path: str, text: str) -> str:
    """Returns the text of a file that replaces `source`, with the comments of `source` at its top."""
    try:
        comments = "".join(comments_in(split_yaml(source)[1]))
    except YAMLError:  # The backup has them.
        return text
    if not comments or path.lower().endswith(".json"):
        return text
    if path.lower().endswith(STRUCTURED):
        return comments + text
    return "---\n" + comments + (text.removeprefix("---\n") if text.startswith("---\n") else f"---\n{text}")
