"""Remembers on disk the newest settled record that this reader has seen of each label, for each registry."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import Unreachable
from catalogctl.model.names import POLICY_LABEL, POLICY_REPOSITORY, is_dns_label, is_product, split_scope
from catalogctl.model.record import Hold, Pointer, Record
from catalogctl.util.files import disk_errors

_MARK = re.compile(r"([1-9][0-9]{0,15})-([0-9a-f]{64})")
_HOLD_MARK = re.compile(r"held-([1-9][0-9]{0,15})-([0-9a-f]{64})-([a-z0-9-]+)")
_FORGET_MARK = "forgotten-"
# A reader that is new to a label marks only this many of its holds, the newest ones.
_MAX_NEW_HOLD_MARKS = 64
_HINT = "Set CATALOG_STATE_DIR to a folder that you can read and write."


def state_dir() -> Path:
    if named := os.environ.get("CATALOG_STATE_DIR"):
        return Path(named)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "catalogctl"


class SeenRecords:
    """A record is an empty file named SEQ-HEX, and the highest counts.

    So no write can be torn, and processes that share the folder need no lock to keep it from going back. The bundles
    that were rolled back are marked in the same way, which works on a disk that is too full for a snapshot.
    """

    def __init__(self, directory: Path, registry: str) -> None:
        name = hex_of(digest_of(os.fsencode(registry)))[:32]
        self._registry = registry
        self._root = directory / "labels" / name
        self._snapshots = directory / "releases" / name
        self.lag_mark = directory / "lag" / name

    def require_registry_folder(self) -> None:
        """Raises Unreachable if the registry is a folder that is missing. Call it only if something was read there.

        The store cannot tell such a folder from one that the first push has yet to make, so it reads as empty.
        """
        folder = Path(self._registry)
        with disk_errors(folder):
            if folder.is_absolute() and not folder.exists():
                hint = "Mount it, or put it back. If you deleted it on purpose, make an empty folder in its place."
                raise Unreachable("the registry's folder is missing", place=self._registry, hint=hint)

    def recall(self, product: str, label: str) -> Pointer | None:
        return max(self._marks(product, label).values(), key=lambda pointer: pointer.seq, default=None)

    def recall_holds(self, product: str, label: str) -> list[tuple[str, Hold]]:
        """Returns the holds that this reader has seen in a label, each with its cell. Some may be lifted by now."""
        marks = filter(None, map(_HOLD_MARK.fullmatch, _names_in(self._folder(product, label))))
        return [(mark[3], Hold(label, int(mark[1]), f"sha256:{mark[2]}")) for mark in marks]

    def remember(self, record: Record) -> None:
        product, label = record.header.product, record.header.label
        folder, before = self._folder(product, label), self._marks(product, label)
        last_seq = max((pointer.seq for pointer in before.values()), default=0)
        new = {(hold, split_scope(scope)[0]) for scope, hold in record.state.holds if hold.seq > last_seq}
        newest = sorted({hold for hold, _ in new})[-_MAX_NEW_HOLD_MARKS:]
        names = [f"held-{hold.seq}-{hex_of(hold.bundle)}-{cell}" for hold, cell in new if hold in newest]
        outdated = [name for name, older in before.items() if older.seq < record.seq]
        if not before:
            # Any such marks are from a history that was forgotten, and this record begins the new one.
            outdated = [name for name in self._marks(product, label, _HOLD_MARK) if name not in names]
        try:
            if not before:
                folder.mkdir(parents=True, exist_ok=True)
            for name in (*names, f"{record.seq}-{hex_of(record.digest)}"):
                (folder / name).touch()
        except OSError as error:
            raise Unreachable(f"cannot remember the label: {error.strerror}", place=str(folder), hint=_HINT) from None
        for name in outdated:
            with contextlib.suppress(OSError):
                (folder / name).unlink()

    def forget(self, product: str, label: str) -> Pointer | None:
        """Forgets a label's record and returns it. Its snapshots go too, as their rounds mean nothing afterwards."""
        remembered = self.recall(product, label)
        try:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.snapshot_folder(product, label))
            for name in self._marks(product, label):
                (self._folder(product, label) / name).unlink(missing_ok=True)
            if (product, label) == (POLICY_REPOSITORY, POLICY_LABEL):
                self._mark_policy_forgotten()
        except OSError as error:
            raise Unreachable(f"cannot forget the label: {error.strerror}", place=str(self._root), hint=_HINT) from None
        return remembered

    def policy_forgets(self) -> frozenset[str]:
        """Returns a name that each `forget` of the policy changes. An emptied or damaged folder gives no new one."""
        names = _names_in(self._folder(POLICY_REPOSITORY, POLICY_LABEL))
        return frozenset(name for name in names if name.startswith(_FORGET_MARK))

    def snapshot_folder(self, product: str, label: str) -> Path:
        return self._snapshots.joinpath(product, label)

    def products(self) -> list[str]:
        return [name for name in _names_in(self._root) if is_product(name) and self.labels(name)]

    def labels(self, product: str) -> list[str]:
        return [name for name in _names_in(self._root / product) if is_dns_label(name) and self.recall(product, name)]

    def _mark_policy_forgotten(self) -> None:
        """Tells running workers, which keep the policy in their own memory too."""
        folder, earlier = self._folder(POLICY_REPOSITORY, POLICY_LABEL), self.policy_forgets()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{_FORGET_MARK}{os.urandom(8).hex()}").touch()
        for name in earlier:
            (folder / name).unlink(missing_ok=True)

    def _folder(self, product: str, label: str) -> Path:
        return self._root.joinpath(product, label)

    def _marks(self, product: str, label: str, pattern: re.Pattern[str] = _MARK) -> dict[str, Pointer]:
        matches = filter(None, map(pattern.fullmatch, _names_in(self._folder(product, label))))
        return {match[0]: Pointer(int(match[1]), f"sha256:{match[2]}") for match in matches}


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (making a Path takes longer than the call)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Unreachable(f"cannot read what was seen: {error.strerror}", place=str(folder), hint=_HINT) from None
