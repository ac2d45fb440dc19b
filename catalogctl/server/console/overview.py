"""Answers the request that every view of the console starts from: who signs, and one product's status."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from catalogctl.audit.status.build_status import read_status
from catalogctl.audit.status.json_documents import ProductStatus
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import VerificationError
from catalogctl.model.names import DEFAULT_CELL, OWNERS, definition_scope
from catalogctl.release.hand_over import owned_by_operators
from catalogctl.server.console.asked_approvals import asked_approvals
from catalogctl.server.console.bundles import shown_label
from catalogctl.server.console.context import RequestContext
from catalogctl.session.unread_products import read_products
from catalogctl.verify.policy import PUBLISHER


class OverviewRequest(msgspec.Struct, frozen=True):
    # If there is no such product, the first that can be read is shown.
    product: str | None = None


def overview(context: RequestContext, request: OverviewRequest) -> dict[str, Any]:
    # Undos start from this page, so it must show even if the published policy cannot be read.
    context.session.expect_undo()
    policy, products = context.session.policy, context.session.products(context.config.products)

    def show_one(readable: list[str]) -> dict[str, Any] | None:
        chosen = request.product if request.product in products else next(iter(readable), None)
        return _product(context, chosen) if chosen else None

    shown, _ = read_products(context.session, products, show_one)
    return {
        "domain": policy.domain,
        "registry": context.session.store.location,
        "policy": policy.origin,
        "policy_version": policy.version,
        "signer": str(policy.identify(context.session.signer.principal)) if context.session.signer else None,
        "endpoint": context.config.endpoint,
        "products": products,
        "product": shown,
    }


def _product(context: RequestContext, product: str) -> dict[str, Any]:
    session = context.session
    policy = session.policy
    label = shown_label(policy)
    [status] = read_status(session.reader, session.catalog, context.config.workers.fleet, [product], label)
    asked = asked_approvals(policy, product)
    names = policy.identify(session.signer.principal).names if session.signer else frozenset()
    roles = {*policy.document.get("roles", ()), *(each.role for each in asked), PUBLISHER}
    cells = {cell.scope for cell in status.cells} | set(session.catalog.settings.cells if session.catalog else ())
    return {
        "name": product,
        "status": status,
        "labels": policy.labels,
        "cells": sorted(cells or [DEFAULT_CELL]),
        "roles": sorted(role for role in roles if names & policy.members(product, role)),
        "asked_approvals": [each._asdict() for each in asked],
        "definitions": [
            {"name": f"{each.kind}/{each.id}", "owner": each.owner, "version": each.owner_version}
            for each in status.definitions
        ],
        "bundles": _bundles(context, status),
        "failing": _failing(context, status),
        "drafts": [draft.definition for draft in context.drafts(product).all(session.reader.warn)],
        "revoked": sorted(policy.revoked_in(product)),
        "heads": _heads(context, product),
    }


def _heads(context: RequestContext, product: str) -> dict[str, int]:
    """Returns each label's newest seq, by which the page notices a record that leaves the status unchanged."""
    heads = {}
    for label in (*context.session.policy.labels, OWNERS):
        with suppress(VerificationError):
            if record := context.session.reader.head(product, label).record:
                heads[label] = record.seq
    return heads


def _failing(context: RequestContext, status: ProductStatus) -> dict[str, str]:
    """Returns the bundle of each scope that fails verification, so that the page can roll it back everywhere."""
    scopes = [each for cell in status.cells for each in (cell, *cell.tenants) if not each.bundle_digest]
    if status.seq is None:
        return {}
    state = context.session.reader.head(status.product, status.label).state
    return {each.scope: digest for each in scopes if (digest := state.bundle(each.scope))}


def _bundles(context: RequestContext, status: ProductStatus) -> list[dict[str, Any]]:
    """Returns the bundles that can be edited, tried or promoted. The one that most cells serve is first."""
    reader, product = context.session.reader, status.product
    scopes = [scope for cell in status.cells for scope in (cell, *cell.tenants)]
    serving = Counter(scope.bundle_digest for scope in scopes if scope.bundle_digest)
    where = {digest: f"{status.label}, {counted(count, 'scope')}" for digest, count in serving.most_common()}
    try:
        labels_of: dict[str, list[str]] = {}
        for label in reader.policy.labels:
            for digest in {each.digest for each in reader.product(product).view(label).scopes.values() if each.bundle}:
                labels_of.setdefault(digest or "", []).append(label)
        for digest, labels in sorted(labels_of.items()):
            where.setdefault(digest, ", ".join(labels))
        for name, owned in owned_by_operators(reader, product).items():
            change = owned.records[-1].record.changes[definition_scope(*name)]
            if change.base and change.bundle and change.bundle not in reader.policy.revoked_in(product):
                where.setdefault(change.bundle, f"newest edit of {'/'.join(name)}")
    except VerificationError:
        pass  # The status already reports this failure.
    for pending in status.pending:
        if pending.published and pending.digest and pending.next.kind != "fix":
            where.setdefault(pending.digest, "waiting")
    bundles = map(reader.product(product).bundle, where)
    return [
        {
            "digest": bundle.digest,
            "version": bundle.spec.catalog_ver,
            "where": where[bundle.digest],
            "members": [f"{member.kind}/{member.id}" for member in bundle.members if member.id],
        }
        for bundle in bundles
    ]
