"""A builder signs weights and images where they are stored. A promotion copies those signatures beside the bundle."""

from contextlib import closing
from functools import partial

from catalogctl.fetch.content import Content
from catalogctl.fetch.discovery import listed
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model
from catalogctl.model.errors import CatalogError
from catalogctl.model.manifest import Artifact
from catalogctl.signing.envelope import subject_and_envelope
from catalogctl.store.transfer import read_blob
from catalogctl.verify.facts import Evidence


def builder_signatures(reader: Reader, bundle: Bundle) -> list[Evidence]:
    """From the repositories that the bundle names. A digest with none, such as a fallback's, is sought in all."""
    models = [model for member in bundle.members if isinstance(model := member.definition, Model)]
    router = bundle.serving.router
    named = [bundle.spec.weight_uri, bundle.spec.serving_image, router and router.fallback_model]
    named += [model.serving_image for model in models]
    repositories = sorted({name.partition("@")[0] for name in named if name and "@" in name})
    found = reader.store.gather(partial(_signatures_in, reader, bundle, name) for name in repositories)
    return [item for items in found for item in items]


def _signatures_in(reader: Reader, bundle: Bundle, name: str) -> list[Evidence]:
    from catalogctl.store.images import open_image_repository

    try:
        store, repository = open_image_repository(name, reader.store.location)
        with closing(store):
            content = Content(repository, bundle.product, reader.policy)
            found = [item for item in listed(content, sorted(set(bundle.outside_digests.values()))) if item.party.names]
            for item in found:
                manifest = content.manifest(item.digest, "the signature")
                envelope = read_blob(repository, subject_and_envelope(manifest)[1])
                reader.brought[item.digest] = Artifact(manifest, (envelope,))
            return found
    except CatalogError as error:
        reader.warn(f"The signatures in {name} could not be read. {error}")
        return []
