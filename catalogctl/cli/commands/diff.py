import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from catalogctl.cli.changes import DiffDocument, diff_document, diff_markdown, show_diff
from catalogctl.cli.options import Directory, Json, Registry, Trust
from catalogctl.cli.report import Report
from catalogctl.cli.terminal import Terminal, counted
from catalogctl.cli.workspace import Workspace
from catalogctl.diff.catalogs import Snapshot, diff_catalogs, diff_policies, diff_settings, uses_of
from catalogctl.diff.change import Change, Diff
from catalogctl.diff.schemas import Use
from catalogctl.diff.sides import Side, diff_sides
from catalogctl.model.digests import digest_of
from catalogctl.model.document import Document, decode_text, parse_document, shown
from catalogctl.model.errors import CatalogError, InvalidInput, NotFound, UsageError
from catalogctl.model.member import Member
from catalogctl.model.refs import DraftRef, parse_ref
from catalogctl.model.validation import suggestion
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.loader import Loader
from catalogctl.source.objects import sources_at
from catalogctl.source.revision import Revision
from catalogctl.source.settings import SETTINGS_FILE, Settings
from catalogctl.source.source_file import SourceFile
from catalogctl.source.tree import Tree, read_file

Output = DiffDocument

_FAILING_CLASSES = ("breaking", "privilege")
_FORMATS = ("text", "markdown")
_KEY_FILES = (("signers", "*", "key"), ("signers", "*", "keys", "*"), ("signers", "*", "retired", "*", "key"))


def command(
    ctx: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="A B", help="Files, bundle ids, digests or labels. With --base, any paths to keep to."),
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="REV", help="Compare the catalog with this Git revision.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Exit 1 on `breaking` or `privilege`. May be repeated.")
    ] = None,
    format: Annotated[str | None, typer.Option(metavar="F", help="`text`, or `markdown` for a pull request.")] = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    as_json: Json = False,
) -> Report:
    """A is the old side and B the new. Each change is breaking, privilege, compatible or wording.

    Example:
      catalogctl diff support-agent/us-east:production support-agent-us-east
      catalogctl diff --base origin/main --fail-on breaking --format markdown
    """
    workspace = Workspace(ctx)
    failing = list(dict.fromkeys(name.strip() for written in fail_on or () for name in written.split(",")))
    for option, values, known in (
        ("--fail-on", failing, _FAILING_CLASSES),
        ("--format", [format], _FORMATS),
        ("--kind", [kind], tuple(KINDS)),
    ):
        for value in values:
            if value is not None and value not in known:
                hint = suggestion(value, known) or f"Use one of {', '.join(known)}."
                raise UsageError(f"{option} cannot be {shown(value)}", hint=hint)
    names = names or []
    if "" in names:
        raise UsageError("an argument is empty", hint="Give it a value. In a script, a variable may be unset.")
    if base is not None:
        diff = _since(workspace, base, names, kind)
    elif len(names) == 2:
        old, new = (_side(workspace, name, kind) for name in names)
        diff = diff_sides(old, new, kind, _uses(workspace.catalog, new, old))
    else:
        raise UsageError("there are not two things to compare", hint="Write `diff OLD NEW`, or `diff --base REV`.")

    found = [counted(count, f"{name} change") for name in failing if (count := diff.count(name))]
    error = CatalogError(f"found {' and '.join(found)}", hint="Undo them, or have them reviewed.") if found else None

    def show(out: Terminal) -> None:
        if format == "markdown":
            out.text(diff_markdown(diff).rstrip())
        else:
            show_diff(out, diff)

    return Report(diff_document(diff), show, error)


def _side(workspace: Workspace, name: str, kind: str | None) -> Side:
    (path,) = workspace.paths([Path(name)])
    if os.path.isdir(path) and os.path.lexists(path / "SKILL.md"):  # noqa: PTH112
        path /= "SKILL.md"
    if os.path.lexists(path) and not os.path.isdir(path):  # noqa: PTH112
        return _file(workspace.catalog, name, path, kind)
    is_draft = workspace.catalog and name in workspace.catalog.loader.ids("bundle")
    if not is_draft and os.path.lexists(path):
        raise UsageError("this is a folder", place=name, hint="Name a file, or use --base REV with the folder.")
    if not is_draft and not {":", "@"} & set(name) and any(each.suffix(f"/{name}") for each in KINDS.values()):
        raise NotFound("there is no such file", place=name, hint="Check the path.")
    ref = parse_ref(name)
    if isinstance(ref, DraftRef):
        return Side.of(name, workspace.require_catalog(f", so {name!r} cannot be a bundle's id").bundle_file(ref.id))

    from catalogctl.reader.resolve import resolve

    resolution = resolve(workspace.reader, ref)
    for note in resolution.notes:
        workspace.warn(note)
    return Side(name, resolution.bundle)


def _file(catalog: Catalog | None, name: str, path: Path, kind: str | None) -> Side:
    if kind in (None, "toolset", "schema") and KINDS["toolset"].suffix(path.name) and _is_loose(path):
        from catalogctl.diff.raw_tools import raw_toolset

        if toolset := raw_toolset(path.stem, read_file(path, name), name):
            return Side(name, toolset)
    sources = list(sources_at(catalog, path, kind))
    if len(sources) != 1:
        raise UsageError("several files include this one", place=name, hint="Name one of them, or use --base REV.")
    return Side.of(name, sources[0])


def _is_loose(path: Path) -> bool:
    home = Catalog.find(path.parent)
    folder = ((home and home.relative(path)) or "").partition("/")[0]
    return all(folder != each.folder for each in KINDS.values())


def _uses(catalog: Catalog | None, *sides: Side) -> tuple[Use, ...]:
    """How the catalog uses the schema that either side is."""
    for side in sides:
        if catalog and isinstance(side.value, Member) and side.kind == "schema":
            loader = catalog.loader
            if side.value.id in loader.ids("schema"):
                users = (loader.load(entry).value for kind in ("toolset", "serving") for entry in loader.entries(kind))
                return tuple(uses_of(side.value.id, (user for user in users if isinstance(user, Member))))
    return ("input",)


def _since(workspace: Workspace, base: str, names: list[str], kind: str | None) -> Diff:
    catalog = workspace.require_catalog()
    with closing(Revision(catalog.root, base)) as revision:
        if not revision.exists(SETTINGS_FILE):
            workspace.warn(f"{shown(base)} has no {SETTINGS_FILE} in this folder.")
        loaders = (Loader(revision), catalog.loader)
        paths = [_inside(catalog, revision, path) for path in workspace.paths(list(map(Path, names)))]
        old, new = (list(_objects(loader, ["."])) for loader in loaders)
        picked = [list(_objects(loader, paths or ["."], kind)) for loader in loaders]
        keys = {(source.kind, source.id) for side in picked for source in side}
        for source in new:
            if (source.kind, source.id) in keys:
                source.check()
        diff = diff_catalogs(Snapshot.of(old), Snapshot.of(new), keys if paths or kind else None)
        if kind:
            return diff
        others = _top_files(catalog, revision, lambda name: not paths or "." in paths or name in paths, workspace.warn)
        return replace(diff, changes=Diff.of([*others, *diff.changes]).changes)


def _inside(catalog: Catalog, revision: Revision, path: Path) -> str:
    relative = catalog.relative(path)
    if not os.path.lexists(path) and not relative and not path.is_absolute():
        # With -C, a file that has been removed.
        relative = catalog.relative(catalog.root / path)
    if relative is None:
        raise UsageError("this path is outside the catalog", place=str(path), hint="Name one inside it.")
    if not (os.path.lexists(catalog.root / relative) or revision.exists(relative) or any(revision.files(relative))):
        raise NotFound("neither side has this file or folder", place=str(path), hint="Check the path.")
    return relative


def _objects(loader: Loader, paths: list[str], kind: str | None = None) -> Iterator[SourceFile]:
    entries = dict.fromkeys(entry for path in paths for entry in loader.under(path))
    return (loader.load(entry) for entry in entries if entry.id is not None and kind in (None, entry.kind))


def _top_files(
    catalog: Catalog, revision: Revision, is_picked: Callable[[str], bool], warn: Callable[[str], None]
) -> Iterator[Change]:
    tree, new_policy = catalog.loader.tree, posixpath.normpath(catalog.settings.trust)
    old_settings, settings = (_document(side, SETTINGS_FILE).value for side in (revision, tree))
    old_settings, settings = (each if isinstance(each, dict) else {} for each in (old_settings, settings))
    if is_picked(SETTINGS_FILE):
        yield from diff_settings(old_settings, settings)
    if new_policy.startswith(("../", "/")):
        warn(f"The trust policy {new_policy} is outside the catalog, and was not compared.")
    elif is_picked(new_policy):
        old_policy = posixpath.normpath(str(old_settings.get("trust", Settings().trust)))
        yield from diff_policies(new_policy, _policy(revision, old_policy), _policy(tree, new_policy))


def _document(tree: Tree, path: str) -> Document:
    """A file that cannot be read is empty, and one that cannot be parsed stands for its digest."""
    try:
        data = tree.read(path)
    except InvalidInput:
        return Document({}, path)
    try:
        return parse_document(data, path)
    except InvalidInput:
        return Document({"invalid": digest_of(data)}, path)


def _policy(tree: Tree, path: str) -> Any:
    """With each key's digest beside its file's name, since replacing that file changes who can sign."""
    document = _document(tree, path)
    for pattern in (*_KEY_FILES, ("trustedRoot",)):
        for at, written in list(document.select(*pattern)):
            if not isinstance(written, str) or not written.isprintable():
                continue
            file = posixpath.normpath(posixpath.join(posixpath.dirname(path), written))
            try:
                digest = digest_of(decode_text(tree.read(file), file).strip().encode())
            except InvalidInput:
                continue
            document.get(*at[:-1])[at[-1]] = f"{written} ({digest[:19]})"
    return document.value
