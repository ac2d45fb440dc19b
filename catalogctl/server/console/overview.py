"""What every view starts from: who signs, and one product's status."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from catalogctl.audit.status.read import read_status
from catalogctl.audit.status.values import ProductStatus
from catalogctl.cli.terminal import counted
from catalogctl.model.errors import VerificationError
from catalogctl.model.names import DEFAULT_CELL, OWNERS, PRODUCTION, definition_scope
from catalogctl.publish.ownership import labelled_bundles
from catalogctl.server.console.drafts import Drafts
from catalogctl.server.console.visit import Visit
from catalogctl.verify.policy import PUBLISHER


class Wanted(msgspec.Struct, frozen=True):
    # The first, if there is no such product.
    product: str | None = None


def overview(visit: Visit, wanted: Wanted) -> dict[str, Any]:
    policy, products = visit.workspace.policy, visit.workspace.products(visit.launch.products)
    chosen = wanted.product if wanted.product in products else next(iter(products), None)
    return {
        "domain": policy.domain,
        "registry": visit.workspace.store.location,
        "policy": policy.origin,
        "signer": str(policy.party(visit.workspace.signer.principal)) if visit.workspace.signer else None,
        "endpoint": visit.launch.endpoint,
        "products": products,
        "product": _product(visit, chosen) if chosen else None,
    }


def _product(visit: Visit, product: str) -> dict[str, Any]:
    policy = visit.workspace.policy
    label = PRODUCTION if PRODUCTION in policy.labels else policy.labels[-1]
    [status] = read_status(visit.workspace.reader, visit.workspace.catalog, visit.workspace.fleet, [product], label)
    gates = [policy.gates(product, name) for name in policy.labels]
    approving = sorted({role for each in gates for role in (*each.approvals, each.tool_review) if role})
    names = policy.party(visit.workspace.signer.principal).names if visit.workspace.signer else frozenset()
    roles = {*policy.document.get("roles", ()), *approving, PUBLISHER}
    cells = {cell.scope for cell in status.cells} | set(
        visit.workspace.catalog.settings.cells if visit.workspace.catalog else ()
    )
    return {
        "name": product,
        "status": status,
        "labels": policy.labels,
        "cells": sorted(cells or [DEFAULT_CELL]),
        "roles": sorted(role for role in roles if names & policy.members(product, role)),
        "approving": approving,
        "definitions": [
            {"name": f"{each.kind}/{each.id}", "owner": each.owner, "version": each.owner_version}
            for each in status.definitions
        ],
        "bundles": _bundles(visit, status),
        "failing": _failing(visit, status),
        "drafts": [
            draft.definition
            for draft in Drafts(visit.workspace.store.location, product).all(visit.workspace.reader.warn)
        ],
        "heads": _heads(visit, product),
    }


def _heads(visit: Visit, product: str) -> dict[str, int]:
    """So that the page reads the history again after a record that leaves the status as it was."""
    heads = {}
    for label in (*visit.workspace.policy.labels, OWNERS):
        with suppress(VerificationError):
            if record := visit.workspace.reader.head(product, label).record:
                heads[label] = record.seq
    return heads


def _failing(visit: Visit, status: ProductStatus) -> dict[str, str]:
    """What the label names in each scope where it fails: a revoked bundle must go everywhere at once."""
    scopes = [each for cell in status.cells for each in (cell, *cell.tenants) if not each.bundle_digest]
    if status.seq is None:
        return {}
    state = visit.workspace.reader.head(status.product, status.label).state
    return {each.scope: digest for each in scopes if (digest := state.bundle(each.scope))}


def _bundles(visit: Visit, status: ProductStatus) -> list[dict[str, Any]]:
    """Those that can be edited, tried or promoted. The one that most cells serve is first."""
    reader, product = visit.workspace.reader, status.product
    scopes = [scope for cell in status.cells for scope in (cell, *cell.tenants)]
    serving = Counter(scope.bundle_digest for scope in scopes if scope.bundle_digest)
    where = {digest: f"{status.label}, {counted(count, 'scope')}" for digest, count in serving.most_common()}
    try:
        for bundle in labelled_bundles(reader, product):
            # Where the status's label verifies it, it is named above.
            states = {name: reader.head(product, name).state for name in reader.policy.labels if name != status.label}
            holding = (name for name, state in states.items() if bundle.digest in map(state.bundle, state.live_scopes))
            where.setdefault(bundle.digest, ", ".join(holding))
        for name, owned in reader.owners(product).current.items():
            change = owned.records[-1].record.changes[definition_scope(*name)]
            if change.base and change.bundle and change.bundle not in reader.policy.revoked:
                where.setdefault(change.bundle, f"newest edit of {'/'.join(name)}")
    except VerificationError:
        pass  # The status lists it.
    for pending in status.pending:
        if pending.published and pending.digest and pending.next.kind != "fix":
            where.setdefault(pending.digest, "waiting")
    bundles = map(reader.content(product).bundle, where)
    return [
        {
            "digest": bundle.digest,
            "version": bundle.spec.catalog_ver,
            "where": where[bundle.digest],
            "members": [f"{member.kind}/{member.id}" for member in bundle.members if member.id],
        }
        for bundle in bundles
    ]
