"""The golden and example bundles give the requests that the first release gave, unless a provider refused those.

The file holds the bundles as they were stored, and a hash of each body that the first release built. It is never
regenerated. Bedrock's bodies were recorded without `strict`, which many of its models refuse.
"""

import json
from pathlib import Path

import pytest

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import InvalidInput
from catalogctl.request.builder import RequestBuilder
from tests.request.released_cases import CONVERSATIONS, PROVIDERS, fingerprint
from tests.request.sdks import check_body

RECORDED = json.loads((Path(__file__).parents[1] / "golden/requests-v1.json").read_text())


def builder_of(digest):
    blobs = {digest_of(text.encode()): text.encode() for text in RECORDED[digest]["blobs"]}
    bundle = Bundle.read(RECORDED[digest]["manifest"].encode(), lambda layers: [blobs[each.digest] for each in layers])
    assert bundle.digest == digest
    return RequestBuilder(bundle)


@pytest.mark.parametrize("digest", RECORDED, ids=lambda digest: RECORDED[digest]["from"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stored_bundle_gives_the_same_request(digest, provider):
    builder = builder_of(digest)
    for call in RECORDED[digest]["calls"]:
        for name, before in zip(CONVERSATIONS, call["results"][provider].split(), strict=True):
            try:
                body = builder.request(provider, CONVERSATIONS[name], **call["arguments"])
            except InvalidInput as error:
                has_no_turn = name == "none" and "no turn" in error.message
                assert before == "refused" or has_no_turn, (name, error.message)
                continue
            if name == "tools" and provider not in ("openai", "vllm"):
                # These turns were refused, or went to the Responses API as they were.
                check_body(provider, body)
            else:
                assert fingerprint(body) == before, name
