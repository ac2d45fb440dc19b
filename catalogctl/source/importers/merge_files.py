"""Works out what an import changes in a catalog. A file that exists is merged, and keeps its comments."""

import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.errors import Conflict, InvalidInput
from catalogctl.model.parse_yaml_json import children, decode_text, parse_text
from catalogctl.model.schema_validation import key_name
from catalogctl.source.catalog import Catalog
from catalogctl.source.edit_yaml import comments_in, edited_yaml, same_data, split_yaml, unused_backup_path
from catalogctl.source.editor_schema_copies import with_pointer
from catalogctl.source.front_matter import could_be_front_matter, parse_text_prompt
from catalogctl.source.importers.last_import import RECORD_FILE, fingerprint, record_text
from catalogctl.source.importers.merge_data import DataMerge, ToolsetMerge, toolset_fingerprint
from catalogctl.source.importers.notes import ImportNote, Notes, safe_list
from catalogctl.source.importers.plan import ImportPlan, NewFile, NewTool
from catalogctl.source.source_file import SourceFile
from catalogctl.source.yaml_text import yaml_text
from catalogctl.util.files import disk_errors

_COMMENT_ABOVE_TOOL = re.compile(r'((?:^  #.*\n)+)  - name: "?([\w-]+)', re.MULTILINE)


class CatalogChanges:
    """The files to write and to remove for a plan. Raises Conflict if a person's edit is in the way, unless forced."""

    def __init__(self, catalog: Catalog, plan: ImportPlan, *, force: bool) -> None:
        self._catalog = catalog
        self._plan = plan
        self._force = force
        self._record = dict(plan.options.last_imports)
        # The path that each planned file has in the catalog. A prompt may be there with another extension.
        self.paths: dict[str, str] = {}
        self.written: dict[str, str] = {}
        self.removed: list[str] = []
        self.notes: list[tuple[str, ImportNote]] = []
        # The class that each tool of the input has in a merged toolset, by its path and name.
        self._classes: dict[str, dict[str, str | None]] = {}
        before = record_text(self._record)
        for file in plan.files.values():
            self._add(file)
        if record_text(self._record) != before:
            self.written[RECORD_FILE] = record_text(self._record)

    @property
    def tools(self) -> list[NewTool]:
        """Returns the input's tools that the catalog will have, each with the class that it has there."""
        tools = []
        for tool in self._plan.tools:
            classes = self._classes.get(tool.path, {tool.name: tool.side_effect})
            if tool.name in classes:
                tools.append(tool._replace(side_effect=classes[tool.name]))
        return tools

    def _add(self, file: NewFile) -> None:
        name = f"{file.kind}/{file.id}"
        last, new = self._record.get(name), _data(self._plan.sources[file.path])
        old_path = self._existing_path(file)
        self.paths[file.path] = old_path or file.path
        if file.kind == "toolset":
            # An import of some of the tools must not forget the others.
            self._record[name] = (last if last and old_path else {}) | toolset_fingerprint(new)
        else:
            self._record[name] = fingerprint(new)
        if old_path is None:
            self.written[file.path] = file.text
            return
        with disk_errors(Path(old_path)):
            original = (self._catalog.root / old_path).read_bytes()
        # Git may have checked the same file out with CRLF.
        if file.text.encode() in (original, original.replace(b"\r\n", b"\n")):
            return
        source = _parsed(file, old_path, original)
        if file.kind == "toolset":
            text, keep_a_copy = self._merged_toolset(file, source, last or {}, new)
        else:
            text, keep_a_copy = self._merged_file(file, source, last, new)
        if text == source.text:
            return
        path = self.paths[file.path]
        self.written[path] = text.replace("\n", "\r\n") if b"\r\n" in original else text
        if path != old_path:
            self.removed.append(old_path)
            self._note(path, [ImportNote("changed", "", f"it replaces {old_path}, which cannot hold its messages")])
        if keep_a_copy:
            backup = unused_backup_path(self._catalog.root, old_path)
            self.written[backup] = original.decode()
            self._note(path, [ImportNote("review", "", f"the file as it was is in {backup}")])

    def _existing_path(self, file: NewFile) -> str | None:
        """Returns the path of the file to merge into, if there is one."""
        paths = [entry.path for entry in self._catalog.loader.ids(file.kind).get(file.id, ())]
        stem = file.path.rpartition(".")[0]
        mergeable = (file.path, f"{stem}.md", f"{stem}.yaml") if file.kind == "prompt" else (file.path,)
        for path in dict.fromkeys((file.path, *paths)):
            target = self._catalog.root / path
            if not Path(os.path.realpath(target)).is_relative_to(self._catalog.root):
                raise InvalidInput(
                    "a symbolic link leaves the catalog", path=path, hint="Nothing was written. Remove the link."
                )
            if path != file.path and (path not in mergeable or len(paths) > 1):
                raise Conflict(
                    f"this file has the id that {file.path} would have",
                    place=path,
                    hint="Nothing was written. Remove it, or choose another --id.",
                )
            if os.path.lexists(target) and (target.is_symlink() or not target.is_file()):
                raise Conflict("this is not a regular file", place=path, hint="Move it, or use another --id.")
        return next((path for path in (file.path, *paths) if (self._catalog.root / path).exists()), None)

    def _merged_toolset(self, file: NewFile, source: SourceFile, last: dict[str, Any], new: Any) -> tuple[str, bool]:
        """Returns the file's new text, and whether it loses a person's edit."""
        merge = ToolsetMerge(last, self._plan.options.only)
        own = source.document.value
        text = _edited(source.text or "", own, merge.merged(own, new))
        self._note(file.path, merge.notes)
        self._classes[file.path] = merge.classes
        for comments, name in _COMMENT_ABOVE_TOOL.findall(file.text):
            if name in merge.added:
                text = _with_comments_above(text, name, comments)
            elif name in merge.with_other_arguments:
                route = comments.strip().partition("\n")[0].removeprefix("# ")
                if not route.startswith("side_effect:") and route not in text:
                    self._note(file.path, [ImportNote("review", name, f"its handler must now call {route}")])
        return text, merge.replaces_an_edit

    def _merged_file(self, file: NewFile, source: SourceFile, last: Any, new: Any) -> tuple[str, bool]:
        """Returns the file's new text, and whether it loses a value that may be a person's."""
        merge, notes, own = DataMerge(), Notes(), _data(source)
        merged = merge.merged(own, last, new)
        if merge.overwritten and not self._force:
            keys = safe_list(map(key_name, merge.overwritten))
            cause = "both the file and the input have changed" if last else "the file exists and differs in"
            raise Conflict(
                mask_secrets(f"{cause} {keys}"),
                place=source.path,
                hint="Nothing was written. Take the input's with --force, which keeps a copy, or choose another --id.",
            )
        if same_data(merged, own):
            return source.text or "", False
        if file.kind == "prompt":
            text = self._prompt_text(file, source, merged)
        else:
            text = _edited(source.text or "", own, merged)
        merge.report(notes)
        self._note(self.paths[file.path], notes.about(""))
        return text, bool(merge.overwritten)

    def _prompt_text(self, file: NewFile, source: SourceFile, merged: dict[str, Any]) -> str:
        """Returns the text of a merged prompt. A Markdown file becomes YAML if the new messages need that."""
        written = source.document.value or {}
        header = {key: value for key, value in merged.items() if key not in ("messages", "variables")}
        if variables := merged["variables"]:
            as_names = not any(variables.values()) and not isinstance(written.get("variables"), dict)
            header["variables"] = list(variables) if as_names else variables
        messages = list(merged["messages"].values())
        if not source.path.endswith(".md"):
            return _edited(source.text or "", written, _in_order_of(written, header | {"messages": messages}))
        above, old_yaml, below = split_yaml(source)
        body = messages[0].get("content") or ""
        cache = {"cache": True} if messages[0].get("cache") else {}
        if messages == [{"role": "system", "content": body} | cache] and not body.endswith("\n") and "\r" not in body:
            header |= cache
            new_yaml = (
                _edited(old_yaml, written, _in_order_of(written, header)) if header else "".join(comments_in(old_yaml))
            )
            if above or new_yaml or could_be_front_matter(body):
                return (above or "---\n") + new_yaml + (below or "---\n") + body + "\n"
            return body + "\n"
        path = self.paths[file.path] = source.path.removesuffix(".md") + ".yaml"
        text = _edited(old_yaml, written, _in_order_of(written, header | {"messages": messages}))
        return with_pointer(path, text, "prompt-messages")

    def _note(self, path: str, notes: list[ImportNote]) -> None:
        self.notes += [(path, note._replace(message=mask_secrets(note.message))) for note in notes]


def _parsed(file: NewFile, path: str, data: bytes) -> SourceFile:
    """Parses a file of the catalog, valid or not. One that cannot be merged is never replaced, even by force."""
    source = SourceFile(file.kind, file.id, path)
    hint = "Nothing was written. Correct the file or remove it, or choose another --id."
    try:
        source.text = decode_text(data, path)
        if path.endswith(".md"):
            parse_text_prompt(source, source.text)
        else:
            source.document = parse_text(source.text, path)
    except InvalidInput as error:
        message = mask_secrets(f"the file cannot be merged: {error.message}")
        raise Conflict(message, place=error.place, hint=hint) from None
    if not _has_the_shape_of_its_kind(source):
        raise Conflict(f"the file cannot be merged: it is not a {file.kind} file", place=path, hint=hint)
    return source


def _has_the_shape_of_its_kind(source: SourceFile) -> bool:
    value = source.document.value
    if source.path.endswith(".md"):
        return isinstance(value, dict | None)
    if not isinstance(value, dict):
        return False
    if source.kind not in ("toolset", "prompt"):
        return True
    items = value.get("tools" if source.kind == "toolset" else "messages")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return False
    return source.kind == "prompt" or all(isinstance(tool.get("name"), str) for tool in items)


def _data(source: SourceFile) -> Any:
    """Returns a file's data. A prompt has one form for every spelling, with its messages keyed by their number."""
    if source.kind != "prompt":
        return source.document.value
    data = dict(source.document.value or {})
    messages = data.get("messages", [])
    if source.path.endswith(".md"):
        cache = {"cache": True} if data.pop("cache", None) else {}
        messages = [{"role": "system", "content": source.passages[0].text} | cache]
    variables = data.get("variables")
    if not isinstance(variables, dict):
        variables = {str(name): {} for _, name in children(variables)}
    return data | {"variables": variables, "messages": {str(n): each for n, each in enumerate(messages, start=1)}}


def _in_order_of(written: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    return {key: data[key] for key in written if key in data} | data


def _edited(text: str, before: Any, after: Any) -> str:
    """Returns YAML text that holds `after`, with the comments of `text`, and its layout where that can be kept."""
    try:
        edited = edited_yaml(text, before, after, "the input") if before and after else None
        if edited is not None and fingerprint(parse_text(edited, ".yaml").value) == fingerprint(after):
            return edited
    except (YAMLError, InvalidInput):  # ruamel.yaml refuses a few texts that libyaml reads.
        return "".join(re.findall(r"^\s*(#.*\n)", text, re.MULTILINE)) + yaml_text(after)
    return "".join(comments_in(text)) + yaml_text(after)


def _with_comments_above(text: str, tool: str, comments: str) -> str:
    def commented(line: re.Match[str]) -> str:
        return "".join(f"{line[1]}{comment.strip()}\n" for comment in comments.splitlines()) + line[0]

    return re.sub(rf'^( *)- name: "?{tool}"?$', commented, text, count=1, flags=re.MULTILINE)
