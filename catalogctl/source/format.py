"""How one format of source file is read."""

from collections.abc import Callable
from typing import NamedTuple

from catalogctl.model.member import Member
from catalogctl.source.draft import Draft
from catalogctl.source.source_file import SourceFile


class Format(NamedTuple):
    # Fills in the file's document and passages from its text.
    parse: Callable[[SourceFile, str], None]
    # The name in schemas/ that the document must fit.
    schema: str
    # Called only for a valid document whose references all have values.
    build: Callable[[SourceFile], Member | Draft]
