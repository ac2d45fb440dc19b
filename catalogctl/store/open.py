"""From a location to its store."""

from pathlib import Path

from catalogctl.store.location import parse_location
from catalogctl.store.store import Store


def open_store(location: str, *, base: Path | None = None) -> Store:
    """A registry, or a directory relative to `base`. Nothing is contacted or created yet."""
    parsed = parse_location(location, base)
    if isinstance(parsed, Path):
        from catalogctl.store.directory import DirectoryStore

        return DirectoryStore(parsed)
    from catalogctl.store.registry import RegistryStore

    return RegistryStore(parsed)
