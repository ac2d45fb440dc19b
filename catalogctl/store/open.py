"""Opens the store at a location. It imports only the back end that the location needs."""

from pathlib import Path

from catalogctl.store.location import parse_location
from catalogctl.store.store import Store


def open_store(location: str, *, base: Path | None = None) -> Store:
    """Returns a registry, or a directory relative to `base`. It does not contact or create anything yet."""
    parsed = parse_location(location, base)
    if isinstance(parsed, Path):
        from catalogctl.store.directory import DirectoryStore

        return DirectoryStore(parsed)
    from catalogctl.store.registry import RegistryStore

    return RegistryStore(parsed)
