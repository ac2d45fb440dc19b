"""What this reader has seen: its last settled record of each label, per registry."""

import contextlib
import os
import re
from pathlib import Path

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import Unreachable
from catalogctl.model.names import is_dns_label
from catalogctl.model.record import Pointer

_MARK = re.compile(r"([1-9][0-9]{0,15})-([0-9a-f]{64})")
_HINT = "Set CATALOG_STATE_DIR to a folder that you can read and write."


def state_dir() -> Path:
    if named := os.environ.get("CATALOG_STATE_DIR"):
        return Path(named)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "catalogctl"


class Memory:
    """A record is an empty file named SEQ-HEX, and the highest counts.

    So no write can be torn, and processes that share the folder need no lock to keep it from going back.
    """

    def __init__(self, directory: Path, registry: str) -> None:
        self._root = directory / "labels" / hex_of(digest_of(os.fsencode(registry)))[:32]

    def recall(self, product: str, label: str) -> Pointer | None:
        return max(self._marks(product, label).values(), key=lambda pointer: pointer.seq, default=None)

    def remember(self, product: str, label: str, pointer: Pointer) -> None:
        folder = self._root / product / label
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{pointer.seq}-{hex_of(pointer.digest)}").touch()
        except OSError as error:
            raise Unreachable(f"cannot remember the label: {error.strerror}", place=str(folder), hint=_HINT) from None
        for path, older in self._marks(product, label).items():
            if older.seq < pointer.seq:
                with contextlib.suppress(OSError):
                    path.unlink()

    def forget(self, product: str, label: str) -> Pointer | None:
        """Returns what was remembered."""
        remembered = self.recall(product, label)
        try:
            for path in self._marks(product, label):
                path.unlink(missing_ok=True)
        except OSError as error:
            raise Unreachable(f"cannot forget the label: {error.strerror}", place=str(self._root), hint=_HINT) from None
        return remembered

    def products(self) -> list[str]:
        return [name for name in _names_in(self._root) if is_dns_label(name) and self.labels(name)]

    def labels(self, product: str) -> list[str]:
        return [name for name in _names_in(self._root / product) if is_dns_label(name) and self.recall(product, name)]

    def _marks(self, product: str, label: str) -> dict[Path, Pointer]:
        folder = self._root / product / label
        matches = filter(None, map(_MARK.fullmatch, _names_in(folder)))
        return {folder / match[0]: Pointer(int(match[1]), f"sha256:{match[2]}") for match in matches}


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Unreachable(f"cannot read what was seen: {error.strerror}", place=str(folder), hint=_HINT) from None
