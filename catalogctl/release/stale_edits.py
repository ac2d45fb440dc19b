"""Works out what an operator means by a file: an edit, a return to an earlier text, or a copy that is only behind.

A file does not say which version it began from. So a checkout notes, in .catalog/owned.json, the version of each
definition that it last pushed or pulled.
"""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

import msgspec

from catalogctl.model.errors import Conflict
from catalogctl.model.member import Member
from catalogctl.source.write_bundle import member_files
from catalogctl.util.files import disk_errors, write_atomically
from catalogctl.verify.ownership import OwnedDefinition
from catalogctl.verify.policy import SignerIdentity

_FILE = Path(".catalog", "owned.json")
_PULL_AND_REDO = "Set your change aside, run `catalogctl pull --owned`, and make it again."


class SyncedVersions:
    """The record of `owners` that each of a checkout's files was last equal to. With no `root`, none is known."""

    def __init__(self, root: Path | None) -> None:
        self._path = root / _FILE if root else None
        self._records: dict[str, str] = {}
        if self._path:
            # With no note, or a damaged one, a push that could undo an edit is refused. So nothing is lost by this.
            with suppress(OSError, msgspec.MsgspecError):
                self._records = msgspec.json.decode(self._path.read_bytes(), type=dict[str, str])

    def position(self, owned: OwnedDefinition) -> int | None:
        """Returns the index in `owned.versions` of the version that the file began from, if that is known."""
        digests = [signed.record.digest for signed in owned.records]
        synced = self._records.get(_key(owned))
        return digests.index(synced) if synced in digests else None

    def note(self, up_to_date: Iterable[OwnedDefinition]) -> None:
        """Notes that the files of these definitions have their newest versions."""
        records = self._records | {_key(owned): owned.records[-1].record.digest for owned in up_to_date}
        if self._path and records != self._records:
            with disk_errors(self._path):
                write_atomically(self._path, json.dumps(records, indent=2, sort_keys=True).encode() + b"\n")
        self._records = records


def is_behind(owned: OwnedDefinition, member: Member, base: int | None) -> bool:
    """Returns whether the file is no edit. A text from before the version that it began from is one: a return."""
    return any(version.version == member.version for version in owned.versions[base or 0 :])


def behind_or_restored(owned: OwnedDefinition, path: str) -> Conflict:
    return Conflict(
        f"the file has an earlier text of {owned.kind}/{owned.id}, which is at version {owned.seq} by now",
        place=path,
        hint="Nothing was pushed. Run `catalogctl pull --owned`. If you meant to bring the earlier text back, put it "
        "into the file again afterwards, and push.",
    )


def check_no_edit_is_lost(
    owned: OwnedDefinition, member: Member, base: int | None, me: SignerIdentity, path: str
) -> None:
    """Raises if the file lacks an edit that this checkout has not seen, or changes the same lines."""
    newest = owned.versions[-1]
    for position in range((base or 0) + 1, len(owned.versions)):
        signed, before, after = owned.records[position], owned.versions[position - 1], owned.versions[position]
        if base is None and signed.signer.aliases & me.aliases:
            continue
        standing_places = _changed_places(before, after) & _changed_places(before, newest)
        if standing_places - _changed_places(before, member) or _drops_lines_of(owned, position, member):
            raise Conflict(
                f"this would undo {signed.signer}'s edit of {owned.kind}/{owned.id} (version {signed.record.seq})",
                place=path,
                hint=f"Nothing was pushed. {_PULL_AND_REDO}",
            )


def replaced_edits(owned: OwnedDefinition, member: Member, me: SignerIdentity) -> list[str]:
    """Names the edits of other operators whose lines the file changes, although this checkout has seen them."""
    return [
        f"{signed.signer}'s edit (version {signed.record.seq})"
        for position, signed in enumerate(owned.records)
        if position and not signed.signer.aliases & me.aliases and _drops_lines_of(owned, position, member)
    ]


def _drops_lines_of(owned: OwnedDefinition, position: int, member: Member) -> bool:
    before, after, newest = (Counter(_lines(owned.versions[each])) for each in (position - 1, position, -1))
    return bool(((after - before) & newest) - Counter(_lines(member)))


def _key(owned: OwnedDefinition) -> str:
    return f"{owned.records[0].record.header.product}/{owned.kind}/{owned.id}"


def _lines(member: Member) -> list[bytes]:
    return [line for _, data in sorted(member_files(member).items()) for line in data.splitlines()]


def _changed_places(old: Member, new: Member) -> set[int]:
    """Returns where `new` departs from `old`. The place 2n + 1 is line n, and 2n is the gap before it."""
    places: set[int] = set()
    for tag, start, end, _, _ in SequenceMatcher(None, _lines(old), _lines(new)).get_opcodes():
        if tag != "equal":
            places.update(range(2 * start, 2 * end + 1))
    return places
