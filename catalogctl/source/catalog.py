"""A catalog's directory: its settings and the drafts of its bundles."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from catalogctl.model.document import shown
from catalogctl.model.errors import NotFound
from catalogctl.model.validation import suggestion
from catalogctl.source.draft import Draft
from catalogctl.source.settings import SETTINGS_FILE, Settings, load_settings
from catalogctl.source.tree import Directory

if TYPE_CHECKING:
    from catalogctl.source.loader import Loader
    from catalogctl.source.source_file import SourceFile

__all__ = ["Catalog", "Draft"]


class Catalog:
    """Reads each source file once, so what was linted is what is pushed. To see later edits, make a new one."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))

    @classmethod
    def find(cls, start: Path) -> "Catalog | None":
        start = Path(os.path.realpath(start))
        return next((cls(each) for each in (start, *start.parents) if os.path.lexists(each / SETTINGS_FILE)), None)

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.root)

    @cached_property
    def loader(self) -> "Loader":
        from catalogctl.source.loader import Loader

        return Loader(Directory(self.root))

    def bundle_ids(self) -> list[str]:
        """Every bundle's id. A stray file among them raises, since it may be a bundle that is misnamed."""
        for entry in self.loader.entries("bundle"):
            if entry.id is None:
                self.loader.load(entry).check()
        return sorted(self.loader.ids("bundle"))

    def bundle_file(self, bundle_id: str) -> "SourceFile":
        source = self.loader.by_id("bundle", bundle_id)
        if source is None:
            raise NotFound(
                f"the catalog has no bundle {shown(bundle_id)}",
                place=str(self.root / "bundles"),
                hint=suggestion(bundle_id, self.loader.ids("bundle")) or "A bundle's id is its file's name there.",
            )
        return source

    def draft(self, bundle_id: str) -> Draft:
        return self.bundle_file(bundle_id).draft()

    def relative(self, path: Path) -> str | None:
        """`path` as the catalog names it, or None if it lies outside. A link in the catalog keeps its own name."""
        absolute = Path(os.path.normpath(path.absolute()))
        for ancestor in (*reversed(absolute.parents), absolute):
            real = Path(os.path.realpath(ancestor))
            if real.is_relative_to(self.root):
                return (real.relative_to(self.root) / absolute.relative_to(ancestor)).as_posix()
        return None
