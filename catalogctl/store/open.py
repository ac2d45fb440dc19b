"""Opens the store at a location, or an image's repository. A back end is slow to import, so it loads when needed."""

from pathlib import Path

from catalogctl.model.errors import UsageError
from catalogctl.store.location import RegistryLocation, looks_like_host, parse_location
from catalogctl.store.store import ReadRepository, Store


def open_store(location: str, *, base: Path | None = None) -> Store:
    """Returns a registry, or a directory relative to `base`. It does not contact or create anything yet."""
    parsed = parse_location(location, base)
    if isinstance(parsed, Path):
        from catalogctl.store.directory import DirectoryStore

        return DirectoryStore(parsed)
    from catalogctl.store.registry import RegistryStore

    return RegistryStore(parsed)


def open_image_repository(name: str, catalog_location: str) -> tuple[Store, ReadRepository]:
    """Opens `[oci://][HOST/]PATH[:TAG]`. It uses plain HTTP only for loopback, or for the catalog's own HTTP host."""
    from catalogctl.store.registry import RegistryStore

    # The parser in oras would send `localhost/a/b` and `h.io/a:b:c` to Docker Hub.
    host, _, path = name.removeprefix("oci://").partition("/")
    if not (path and looks_like_host(host)):
        path = f"{host}/{path}" if path else f"library/{host}"
        host = "docker.io"
    loopback = host.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
    scheme = "http" if loopback or f"{catalog_location}/".startswith(f"http://{host}/") else "https"
    location = parse_location(f"{scheme}://{host}/{path.partition(':')[0]}")
    if not isinstance(location, RegistryLocation) or not location.prefix:
        raise UsageError(f"{name!r} is not a repository in an OCI registry", hint="Write HOST/PATH@DIGEST.")
    store = RegistryStore(location)
    return store, store.own_repository()
