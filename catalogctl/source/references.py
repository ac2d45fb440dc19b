"""References as they are written: an id, a digest, or an id with pins."""

from collections.abc import Iterator
from typing import NamedTuple

from catalogctl.model.digests import is_digest
from catalogctl.model.document import Document, KeyPath
from catalogctl.source.kinds import Site
from catalogctl.source.skills import names_at

_PIN_KEYS = ("digest", "schemaDigest", "configDigest", "schema_digest")


class Reference(NamedTuple):
    at: KeyPath
    kind: str
    id: str | None
    pins: dict[KeyPath, str]


def references(document: Document, site: Site) -> Iterator[Reference]:
    """The references at a site, also in an invalid document. Its schema reports the malformed ones."""
    if site.several:
        yield from (Reference(at, site.kind, name, {}) for at, name in names_at(document, site.key_path))
        return
    places = [at for at, _ in document.select(*site.key_path)]
    if site.pin_beside:
        places += [(*at[:-1], site.key_path[-1]) for at, _ in document.select(*site.key_path[:-1], site.pin_beside)]
    for at in dict.fromkeys(places):
        pin_places = [at, (*at, "id"), *((*at, key) for key in _PIN_KEYS)]
        if site.pin_beside:
            pin_places.append((*at[:-1], site.pin_beside))
        pins = {place: pin for place in pin_places if isinstance(pin := document.get(*place), str) and is_digest(pin)}
        name = document.get(*at, "id") or document.get(*at)
        id = name if isinstance(name, str) and name and not is_digest(name) else None
        if id or pins:
            yield Reference(at, site.kind, id, pins)
