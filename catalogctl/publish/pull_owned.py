"""Writes the operators' versions into a checkout, and keeps the comments and layout of the files that it rewrites."""

import copy
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString, PlainScalarString
from ruamel.yaml.tokens import CommentToken, ScalarToken

from catalogctl.model.definitions import Prompt, Skill
from catalogctl.model.errors import Conflict, InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.model.value import Value
from catalogctl.source.catalog import Catalog
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.file_tree import ChangedTree, Tree
from catalogctl.source.front_matter import could_be_front_matter
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile
from catalogctl.source.write_bundle import member_document, member_files
from catalogctl.source.yaml_text import yaml_text
from catalogctl.util.files import disk_errors, write_atomically
from catalogctl.verify.ownership import OwnedDefinition

_STRUCTURED = (".yaml", ".yml", ".json")
_FRONT_MATTER = re.compile(r"(.*?^---[ \t]*\n)(.*?)(^---[ \t]*\n.*)", re.MULTILINE | re.DOTALL)
_LEADING_COMMENTS = re.compile(r"(?:(?:---)?[ \t]*(?:#.*)?\n)*")
_MOVED_COMMENTS = "# These comments were on lines that the operators' version no longer has:\n"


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
    # KINDS has what is referenced before what references it, so each file is checked against the updated others.
    updates: dict[str, Update] = {}
    tree = catalog.loader.tree
    for name in sorted(behind, key=lambda name: list(KINDS).index(behind[name].kind)):
        updates[name] = update = _checked_update(catalog, tree, behind[name])
        tree = ChangedTree(tree, update.written, update.removed)
    return [updates[name] for name in behind]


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
    backup = {_unused_backup_path(catalog, source.path): original}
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


def _unused_backup_path(catalog: Catalog, path: str) -> str:
    backup = f"{path}.orig"  # The loader passes over files that end so.
    while os.path.lexists(catalog.root / backup):
        backup += ".orig"
    return backup


def _edited_texts(source: SourceFile, new: Member) -> Iterator[str]:
    """Yields the text of a valid source file with the changes that lead to `new`, in each way that they might fit."""
    written = source.document.value
    before, after = member_document(source.member()), member_document(new)
    definition, body = new.definition, None
    if isinstance(definition, Skill):
        body = definition.instructions
    elif isinstance(definition, Prompt) and not source.path.lower().endswith(_STRUCTURED):
        if len(after.pop("messages")) != 1:
            return
        del before["messages"]
        written, body = written or {}, definition.messages[0].content
    documents = [_merged(written, before, after)]
    if isinstance(definition, Prompt):
        # Other tools' formats have their own keys for the settings, and a template can imply its variables.
        documents = [_with_text_and_sampling(source, definition, after), *documents, documents[0] | after]
    above, old_yaml, below = _split(source)
    for document in documents:
        if source.path.lower().endswith(".json"):
            yield _json_text(document, old_yaml)
            continue
        try:
            new_yaml = _edited_yaml(old_yaml, written, document)
        except YAMLError:  # ruamel.yaml refuses a few texts that libyaml reads.
            return
        if body is None:
            yield new_yaml
        elif above or new_yaml or could_be_front_matter(body):
            yield (above or "---\n") + new_yaml + (below or "---\n") + body + "\n"
        else:
            yield body + "\n"


def _with_text_and_sampling(source: SourceFile, prompt: Prompt, after: dict[str, Any]) -> Any:
    """Returns the file's data with the new messages, and new values for the sampling settings that it has."""
    document = json.loads(json.dumps(source.document.value or {}))  # Unlike deepcopy, this separates aliases.
    if "messages" in after:
        document["messages"] = _merged(document["messages"], document["messages"], after["messages"])
    for setting, (*parents, key) in source.details.places.items():
        if (value := getattr(prompt.sampling, setting, None)) is not None:
            holder = document
            for step in parents:
                holder = holder[step]
            holder[key] = int(value) if value == int(value) else value
    return document


def _split(source: SourceFile) -> tuple[str, str, str]:
    """Returns a file's YAML, with the lines above it and the lines between it and the body."""
    text = source.text or ""
    if source.path.lower().endswith(_STRUCTURED):
        return "", text, ""
    lines_above_body = text.split("\n")[: source.passages[0].line - 1] if source.passages else []
    match = _FRONT_MATTER.fullmatch("".join(f"{line}\n" for line in lines_above_body))
    return (match[1], match[2], match[3]) if match else ("", "", "")


def _json_text(value: Any, old_text: str) -> str:
    indent = re.search(r"^[ \t]+", old_text, re.MULTILINE)
    return json.dumps(value, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _merged(written: Any, before: Any, after: Any, key: str = "") -> Any:
    """Returns `written` with the changes from `before` to `after`.

    `written` is the user's spelling of `before`. It can also have keys that are no part of a version, which stay.
    """
    if _same(before, after):
        return written
    if isinstance(written, dict) and isinstance(before, dict) and isinstance(after, dict):
        merged = {name: value for name, value in written.items() if name in after or name not in before}
        for name, value in after.items():
            if name not in before or not _same(before[name], value):
                merged[name] = _merged(written.get(name), before[name], value, name) if name in before else value
        # The order of a schema's properties is part of its version.
        return {name: merged[name] for name in after if name in merged} | merged if key == "properties" else merged
    if all(isinstance(each, list) for each in (written, before, after)) and len(written) == len(before):
        return [
            _merged(written[index], before[index], item) if index is not None and isinstance(item, dict) else item
            for index, item in zip(_old_positions(before, after), after, strict=True)
        ]
    return after


def _same(one: Any, other: Any) -> bool:
    """Compares as JSON text, because `==` takes true for 1 and ignores the order of keys."""
    return json.dumps(one) == json.dumps(other)


def _old_positions(before: list[Any], after: list[Any]) -> list[int | None]:
    """Returns, for each item of `after`, the index of the item of `before` that it continues, or None if it is new."""
    old, new = (
        [json.dumps(item.get("name", item) if isinstance(item, dict) else item) for item in items]
        for items in (before, after)
    )
    unused = {identity: index for index, identity in reversed(list(enumerate(old)))}
    positions = [unused.pop(identity, None) for identity in new]
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if old_end - old_start == new_end - new_start:  # These items were edited in place.
            for old_index, new_index in zip(range(old_start, old_end), range(new_start, new_end), strict=True):
                if positions[new_index] is None and old_index not in positions:
                    positions[new_index] = old_index
    return positions


class _VerbatimResolver(VersionedResolver):
    """Reads every scalar as text, so that `1.0`, `~` and `True` are written back as they were."""

    @property
    def versioned_resolver(self) -> dict[str, Any]:
        return {}


def _round_trip_yaml(text: str = "") -> YAML:
    """Returns a reader and writer that indents as `text` does."""
    yaml = YAML()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _VerbatimResolver, True, MAX_FILE_BYTES
    after_key = r"^( *)\w[^#\n]*:(?:\s*#.*)*\n+\1"
    mapping = re.search(after_key + r"( +)\w", text, re.MULTILINE)
    dash = re.search(after_key + "( *)- ", text, re.MULTILINE)
    offset = len(dash[2]) if dash else 2
    yaml.indent(mapping=len(mapping[2]) if mapping else 2, sequence=offset + 2, offset=offset)
    return yaml


def _edited_yaml(text: str, before: Any, after: Any) -> str:
    """Returns `text`, which holds `before`, changed to hold `after`. Comments that lose their line go to the end."""
    if _same(before, after):
        return text
    yaml, output = _round_trip_yaml(text), io.StringIO()
    rest = _LEADING_COMMENTS.sub("", text, count=1)
    output.write(text.removesuffix(rest))
    yaml.dump(_edited_node(yaml.load(rest), before, after), output)
    edited = output.getvalue()
    lost = Counter(_comments(text)) - Counter(_comments(edited))
    return edited + _MOVED_COMMENTS + "".join(lost.elements()) if lost else edited


def _edited_node(node: Any, before: Any, after: Any) -> Any:
    if _same(before, after):
        return node
    origins: list[tuple[Any, Any]]  # Each key or index of `after`, with the one of `before` that it continues.
    if isinstance(node, CommentedMap) and isinstance(after, dict) and node and after:
        origins = [(key, key if key in before else None) for key in after]
    elif isinstance(node, CommentedSeq) and isinstance(after, list) and node and after:
        origins = list(enumerate(_old_positions(before, after)))
    else:
        return _new_node(after)
    if node.anchor.value:  # Its aliases keep the old value.
        node = copy.deepcopy(node)
        node.yaml_set_anchor(None)
    # ruamel.yaml keeps the comments above an entry with the entry before it, so they are moved by hand.
    old_keys = list(node) if isinstance(node, CommentedMap) else list(range(len(node)))
    below = [_take_comments_below(node, key) for key in old_keys]
    above = dict(zip(old_keys[1:], below, strict=False))
    own_comments = dict(node.ca.items)
    values = [
        _new_node(after[key]) if old is None else _edited_node(node[old], before[old], after[key])
        for key, old in origins
    ]
    node.clear()
    if isinstance(node, CommentedMap):
        node.update(zip(after, values, strict=True))
    else:
        node.extend(values)
    node.ca.items.clear()
    node.ca.items.update({key: own_comments[old] for key, old in origins if old in own_comments})
    following = [*(above.get(old, "") for _, old in origins[1:]), below[-1]]
    for (key, _), lines in zip(origins, following, strict=True):
        _put_comments_below(node, key, lines)
    return node


def _new_node(value: Any) -> Any:
    node = _round_trip_yaml().load(yaml_text([value]))[0]
    return PlainScalarString(node) if type(node) is str else node


def _last_line(parent: Any, key: Any) -> tuple[list[Any], int, bool]:
    """Returns the comment slots of an entry's last line, the one after the value, and whether that value is a block."""
    value = parent[key]
    while isinstance(value, CommentedMap | CommentedSeq) and value and not value.fa.flow_style():
        parent, key = value, list(value)[-1] if isinstance(value, CommentedMap) else len(value) - 1
        value = parent[key]
    slots = parent.ca.items.setdefault(key, [None] * 4)
    return (
        slots,
        2 if isinstance(parent, CommentedMap) else 0,
        isinstance(value, LiteralScalarString | FoldedScalarString),
    )


def _take_comments_below(parent: Any, key: Any) -> str:
    """Removes and returns the comment lines and blank lines that follow an entry."""
    slots, slot, is_block = _last_line(parent, key)
    token = slots[slot]
    if token is None:
        return ""
    if is_block:
        slots[slot] = None
        return str(token.value) if token.value.startswith("\n") else " " * token.column + str(token.value)
    same_line, _, lines = str(token.value).partition("\n")
    slots[slot] = CommentToken(f"{same_line}\n", token.start_mark) if same_line else None
    return lines


def _put_comments_below(parent: Any, key: Any, lines: str) -> None:
    slots, slot, is_block = _last_line(parent, key)
    if lines and slots[slot]:
        slots[slot] = CommentToken(slots[slot].value + lines, slots[slot].start_mark)
    elif lines:
        slots[slot] = CommentToken(lines if is_block else f"\n{lines}", CommentMark(0))


def _comments(text: str) -> list[str]:
    """Returns each comment in a YAML text as a line."""
    outside_scalars, position = [], 0
    for token in YAML().scan(text):
        if isinstance(token, ScalarToken):
            start = token.start_mark.index
            # The first line of a block scalar can end in a comment.
            outside_scalars.append(text[position : text.find("\n", start) if token.style in ("|", ">") else start])
            position = token.end_mark.index
    return [f"{comment.rstrip()}\n" for comment in re.findall("#.*", "\n".join([*outside_scalars, text[position:]]))]


def _with_comments_of(source: SourceFile, path: str, text: str) -> str:
    """Returns the text of a file that replaces `source`, with the comments of `source` at its top."""
    try:
        comments = "".join(_comments(_split(source)[1]))
    except YAMLError:  # The backup has them.
        return text
    if not comments or path.lower().endswith(".json"):
        return text
    if path.lower().endswith(_STRUCTURED):
        return comments + text
    return "---\n" + comments + (text.removeprefix("---\n") if text.startswith("---\n") else f"---\n{text}")
