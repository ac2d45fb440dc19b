"""Retires a key, so that what it signed until now still counts and nothing that it signs later does."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import Conflict, NotFound
from catalogctl.model.names import OWNERS
from catalogctl.model.refs import LabelRef
from catalogctl.model.statement import PublicKey
from catalogctl.signing.keys import public_pem


def with_key_retired(reader: Reader, key: PublicKey, products: Iterable[str]) -> dict[str, Any]:
    """Returns the policy's document, with `key` under `retired` at the newest record of every label.

    `products` adds to those that the store lists. One that was left out would fail for every reader.
    """
    document: dict[str, Any] = copy.deepcopy(dict(reader.policy.document))
    pem = public_pem(key)
    holders = [signer for signer in document["signers"].values() if pem in signer.get("keys", ())]
    if not holders:
        raise NotFound(
            f"no signer has {key} in use", place=reader.policy.origin, hint="Name the old public key's file."
        )
    if len(holders) > 1:
        raise Conflict(f"several signers have {key}", place=reader.policy.origin, hint="Keep it under one name first.")
    refs = [
        LabelRef(product, label) for product in reader.products(products) for label in (*reader.policy.labels, OWNERS)
    ]
    heads = reader.store.gather(partial(reader.head, ref.product, ref.label) for ref in refs)
    for ref, head in zip(refs, heads, strict=True):
        if head.record and not head.settled:
            hint = f"Wait for it. If its writer died, run `catalogctl renew {ref}`."
            raise Conflict("a move is under way", place=str(ref), hint=hint)
    records = {str(ref): head.record.digest for ref, head in zip(refs, heads, strict=True) if head.record}
    if not records:
        raise NotFound(
            "no label has a record here, so nothing that the key signed would count any more",
            place=reader.store.location,
            hint="Check the registry. If the key was never used, delete it from the policy.",
        )
    signer = holders[0]
    signer["keys"] = [other for other in signer["keys"] if other != pem]
    if not signer["keys"]:
        del signer["keys"]
    signer.setdefault("retired", []).append({"key": pem, "records": records})
    return document
