"""Lists and records the artifacts that refer to a manifest, such as its signatures.

It uses the referrers API, or else the index at the fallback tag. Neither is trusted to be complete.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import compress

import msgspec

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import Malformed, TagRefused, VerificationError
from catalogctl.model.limits import MAX_MANIFEST_BYTES, MAX_REFERRERS, MAX_STATEMENTS
from catalogctl.model.manifest import INDEX_TYPE, Descriptor, parse_manifest
from catalogctl.model.value import decode
from catalogctl.store.content_checks import MissingContent, media_type_of, valid_digest
from catalogctl.store.store import ReadRepository, Repository


class _ReferrersIndex(msgspec.Struct):
    manifests: list[msgspec.Raw] | None


def fallback_tag(subject_digest: str) -> str:
    return f"sha256-{hex_of(valid_digest(subject_digest))}"


def list_referrers(repo: ReadRepository, subject_digest: str) -> list[Descriptor]:
    """Returns each artifact that refers to the manifest, once."""
    found = repo.referrers(subject_digest)
    if found is None:
        found = descriptors_in(_fallback_entries(repo, subject_digest))
    if len(found) > MAX_STATEMENTS:
        raise too_many_referrers(MAX_STATEMENTS)
    return list({descriptor.digest: descriptor for descriptor in found}.values())


def index_referrers(repo: Repository, subject_digest: str, descriptors: Iterable[Descriptor]) -> bool:
    """Makes stored referrers findable by other tools. Returns False if the fallback index cannot take them.

    Writers that race can drop each other's entries, since tags have no compare-and-swap. A later call repairs that.
    """
    wanted = {descriptor.digest: msgspec.Raw(msgspec.json.encode(descriptor)) for descriptor in descriptors}
    if not wanted or repo.has_referrers_api:
        return True
    if repo.has_referrers_api is None and repo.referrers(subject_digest) is not None:
        return True
    listed = {
        descriptor.digest: entry
        for entry in _fallback_entries(repo, subject_digest)
        for descriptor in descriptors_in([entry])
    }
    added = [entry for digest, entry in wanted.items() if digest not in listed]
    if not added:
        return True
    try:
        return _put_index(repo, subject_digest, [*listed.values(), *added])
    except (MissingContent, TagRefused) as error:
        # Garbage collection leaves entries whose manifests are gone, and registries word that error in many ways.
        alive = repo.gather(partial(repo.has_manifest, digest) for digest in listed)
        if all(alive):
            if isinstance(error, TagRefused):
                return False
            raise
    try:
        return _put_index(repo, subject_digest, [*compress(listed.values(), alive), *added])
    except TagRefused:
        return False


def index_entry(manifest: bytes) -> Descriptor:
    """Returns the descriptor under which a list of referrers shows this manifest."""
    parsed = parse_manifest(manifest)
    artifact_type = parsed.artifact_type or (parsed.config.media_type if parsed.config else None)
    return Descriptor(media_type_of(parsed), digest_of(manifest), len(manifest), artifact_type, parsed.annotations)


def index_entries(data: bytes) -> list[msgspec.Raw]:
    """Returns an index's entries as they were written, so that other tools' fields survive a rewrite."""
    return decode(data, _ReferrersIndex, "a list of referrers").manifests or []


def descriptors_in(entries: Iterable[msgspec.Raw]) -> list[Descriptor]:
    """Parses the entries, and skips any that is malformed."""
    found = []
    for entry in entries:
        with suppress(Malformed):
            found.append(decode(entry, Descriptor, "a referrer"))
    return found


def too_many_referrers(limit: int = MAX_REFERRERS) -> Malformed:
    return Malformed(f"a manifest's referrers pass the limit of {limit:,}", hint="Delete those that nobody needs.")


def _fallback_entries(repo: ReadRepository, subject_digest: str) -> list[msgspec.Raw]:
    try:
        data = repo.get_manifest(fallback_tag(subject_digest))
        entries = index_entries(data) if data else []
    except VerificationError:  # `cosign copy`, for one, puts something else at this tag.
        return []
    if len(entries) > MAX_REFERRERS:
        raise too_many_referrers()
    return entries


def _put_index(repo: Repository, subject_digest: str, entries: list[msgspec.Raw]) -> bool:
    data = msgspec.json.encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries})
    if len(entries) > MAX_REFERRERS or len(data) > MAX_MANIFEST_BYTES:
        return False
    repo.put_manifest(data, fallback_tag(subject_digest))
    return True
