"""Opens the repository of a container image or of weights, from the name that Docker would use."""

from catalogctl.model.errors import UsageError
from catalogctl.store.location import RegistryLocation, looks_like_host, parse_location
from catalogctl.store.registry import RegistryStore
from catalogctl.store.store import ReadRepository


def open_image_repository(name: str, catalog_location: str) -> tuple[RegistryStore, ReadRepository]:
    """Opens `[oci://][HOST/]PATH[:TAG]`. It uses plain HTTP only for loopback, or for the catalog's own HTTP host."""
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
