"""Reads releases.yaml, which says what bundle each label should have, and checks all that needs no registry."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError, InvalidInput
from catalogctl.model.names import CANARY, DEFAULT_CELL, is_tenant, scope_of
from catalogctl.model.parse_yaml_json import Document, KeyPath, decode_text, parse_text, shown
from catalogctl.model.refs import LabelRef
from catalogctl.model.schema_validation import schema_problems, suggestion
from catalogctl.model.value import Value
from catalogctl.source.catalog import Catalog
from catalogctl.source.draft import Draft
from catalogctl.source.file_tree import read_file
from catalogctl.source.git_provenance import GitState
from catalogctl.source.git_revision import Revision
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceProblem

RELEASES_FILE = "releases.yaml"


class ReleaseEntry(Value):
    """One entry of the file. An entry whose bundle file lists `tenants` gives one of these for each tenant."""

    product: str
    label: str
    digest: str
    cells: tuple[str, ...]
    tenant: str | None = None
    percent: float | None = None
    # This is set if the entry names its bundle by id.
    draft: Draft | None = None

    @property
    def scopes(self) -> tuple[str, ...]:
        return tuple(scope_of(cell, self.tenant) for cell in self.cells)


class ReleasesFile(Value):
    path: Path
    text: str
    releases: Sequence[ReleaseEntry]
    problems: Sequence[InvalidInput]


def load_releases(path: Path, shown_as: str, catalog: Catalog | None) -> ReleasesFile:
    """Reads the file and collects its problems. It raises only if the file cannot be parsed."""
    text = decode_text(read_file(path, shown_as), shown_as)
    document = parse_text(text, shown_as)
    if problems := schema_problems("releases", document):
        return ReleasesFile(path, text, (), problems)
    reader = ReleasesReader(document, catalog, catalog.settings.cells if catalog else (DEFAULT_CELL,))
    problems = [*(each.error for each in reader.problems), *dict.fromkeys(reader.broken)]
    return ReleasesFile(path, text, reader.releases, problems)


def released_products(catalog: Catalog) -> set[str]:
    """Returns the products that the catalog's file names, and builds no bundle. Raises if the file is malformed."""
    path = catalog.root / RELEASES_FILE
    if not os.path.lexists(path):
        return set()
    document = parse_text(decode_text(read_file(path, RELEASES_FILE), RELEASES_FILE), RELEASES_FILE)
    if problems := schema_problems("releases", document):
        raise problems[0]
    return {product for _, product in document.select("releases", "*", "product")}


class ReleasesReader:
    """Reads the entries of a document that fits the schema, and collects their problems. `cells` are the catalog's."""

    def __init__(self, document: Document, catalog: Catalog | None, cells: Sequence[str]) -> None:
        self.releases: list[ReleaseEntry] = []
        self.problems: list[SourceProblem] = []
        # These errors are in the files of the bundles that it names, not in releases.yaml.
        self.broken: list[InvalidInput] = []
        self._document = document
        self._catalog = catalog
        self._cells = tuple(cells)
        self._named: dict[tuple[str, str, str], KeyPath] = {}
        for at, entry in document.select("releases", "*"):
            self._read(at, entry)

    def _read(self, at: KeyPath, entry: dict[str, Any]) -> None:
        product, label, tenant = entry["product"], entry["label"], entry.get("tenant")
        pinned = is_digest(entry["bundle"])
        draft = None if pinned else self._draft(at, entry)
        for index, cell in enumerate(entry.get("cells", ())):
            if cell not in self._cells and self._cells != (DEFAULT_CELL,):
                hint = suggestion(cell, self._cells) or "Add it to `cells` in catalog.yaml."
                self._report((*at, "cells", index), f"the catalog has no cell {shown(cell)}", hint, "missing-reference")
        if "percent" in entry and label != CANARY:
            self._report((*at, "percent"), "only a canary takes a percent", "Leave it out, or write `label: canary`.")
        if tenant is not None and not is_tenant(tenant):
            self._report((*at, "tenant"), "the tenant has a character that is not printable", "Remove it.")
            return
        if not (pinned or draft):
            return
        if pinned and tenant is None:
            self._check_is_for_whole_cells(at, product, entry["bundle"])
        percent = entry.get("percent") or (draft.canary.percent if draft and draft.canary else None)
        if label == CANARY and percent is None:
            self._report(at, "a canary needs a percent", "Add `percent: N`.")
        cells = tuple(entry.get("cells", ())) or self._default_cells(draft)
        if not cells:
            self._report(at, f"nothing says which cells of {product} should get it", "Add `cells: [CELL]`.")
        digest = draft.bundle.digest if draft else entry["bundle"]
        tenants = draft.tenants if tenant is None and draft and draft.tenants else (tenant,)
        percent = percent if label == CANARY else None
        releases = [
            ReleaseEntry(product, label, digest, cells, tenant=each, percent=percent, draft=draft) for each in tenants
        ]
        self.releases += releases
        self._check_named_once(at, product, label, [scope for release in releases for scope in release.scopes])

    def _check_is_for_whole_cells(self, at: KeyPath, product: str, digest: str) -> None:
        """A digest cannot take its tenants from a file, as the entry would reach everyone once that file was edited."""
        if not (self._catalog and self._catalog.lists_tenants(product)):
            return
        try:
            drafts = [draft for draft in self._catalog.drafts_of(product) if draft.bundle.digest == digest]
        except InvalidInput as error:
            self.broken.append(error)
            return
        if drafts and all(draft.tenants for draft in drafts):
            message = f"{drafts[0].path} is only for some tenants, and this entry gives its bundle to whole cells"
            self._report((*at, "bundle"), message, "Name the bundle by its id, or add `tenant: NAME`.")

    def _check_named_once(self, at: KeyPath, product: str, label: str, scopes: list[str]) -> None:
        first_entries = {scope: self._named.setdefault((product, label, scope), at) for scope in scopes}
        for scope, first in first_entries.items():
            if first != at:
                message = f"{LabelRef(product, label, scope)} is also named on line {self._document.line(first)}"
                self._report(at, message, "Keep each scope in one entry of a label.", "duplicate-id")
                return

    def _draft(self, at: KeyPath, entry: dict[str, Any]) -> Draft | None:
        name, loader = entry["bundle"], self._catalog.loader if self._catalog else None
        source = loader.by_id("bundle", name) if loader else None
        if source is None:
            hint = "Name the catalog with -C DIR."
            if loader:
                hint = (
                    suggestion(name, loader.ids("bundle"))
                    or "Name a file in bundles/ without its extension, or a digest."
                )
            self._report((*at, "bundle"), f"the catalog has no bundle {shown(name)}", hint, "missing-reference")
            return None
        try:
            draft = source.draft()
        except InvalidInput as error:
            self.broken.append(error)
            return None
        if draft.bundle.product != entry["product"]:
            message = f"the bundle {shown(name)} is for the product {draft.bundle.product}, not {entry['product']}"
            self._report((*at, "product"), message, "Correct one of them.", "missing-reference")
        return draft

    def _default_cells(self, draft: Draft | None) -> tuple[str, ...]:
        if draft and draft.cell:
            return (draft.cell,)
        if draft and draft.cells:
            return draft.cells
        return self._cells if len(self._cells) == 1 else ()

    def _report(self, at: KeyPath, message: str, hint: str, rule: str = "schema") -> None:
        error = InvalidInput(message, path=self._document.path, line=self._document.line(at), hint=hint)
        self.problems.append(SourceProblem(rule, error))


def uncommitted(file: ReleasesFile, catalog: Catalog | None, git: GitState) -> Iterator[str]:
    """Yields the name of the file, and of each bundle that it names by id, if that differs from the commit."""
    real = file.path.resolve()
    try:
        with closing(Revision(real.parent, git.commit)) as committed:
            same = decode_text(committed.read(real.name), real.name) == file.text
    except CatalogError:
        same = False
    if not same:
        yield file.path.name
    digests = {each.draft.id: each.digest for each in file.releases if each.draft}
    if catalog and digests:
        with closing(Revision(catalog.root, git.commit)) as committed:
            loader = Loader(committed)
            for name, digest in digests.items():
                source = loader.by_id("bundle", name)
                if not (source and source.value and source.digest == digest):
                    yield f"the bundle {name}"
