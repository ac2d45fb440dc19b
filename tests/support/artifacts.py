"""Small artifacts and ready stores for tests of the storage layer."""

from catalogctl.model.manifest import Artifact, build_manifest, describe
from catalogctl.store.location import parse_location
from catalogctl.store.registry import RegistryStore
from catalogctl.store.transport import RetryPolicy

TYPE = "application/vnd.example.note"


def note(text, subject=None):
    data = text if isinstance(text, bytes) else str(text).encode()
    manifest = build_manifest(TYPE, [describe(data, TYPE)], subject=subject and subject.descriptor)
    return Artifact(manifest, (data,))


def hasty_store(location, **retry_policy):
    """A registry client that retries as usual, but hardly pauses."""
    return RegistryStore(parse_location(location), RetryPolicy(**{"first_pause": 0.001, **retry_policy}))
