"""Verified labels as custom resources. They carry digests, and no digest is ever computed from one."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC
from typing import Any

from catalogctl.cluster.crds import BUNDLE, PLURALS, PROMPTS, SERVING, TOOLS
from catalogctl.cluster.desired import AllowedBundle, DesiredCell
from catalogctl.cluster.manifests import MANAGED_BY, Manifest
from catalogctl.cluster.placement import API_VERSION, BUNDLE_DIGEST, CELL_LABEL, LABEL_LABEL, PRODUCT_LABEL
from catalogctl.model.definitions import Prompt
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import UsageError
from catalogctl.model.member import Member
from catalogctl.model.names import CANARY, PRODUCTION, is_dns_label
from catalogctl.model.statement import SIGNATURE
from catalogctl.store.location import RegistryLocation, parse_location
from catalogctl.verify.policy import OPERATOR, PUBLISHER, Policy

_STANDINGS = ("current", "canary", "previous")


def resources(cells: Iterable[DesiredCell], policy: Policy, registry: str) -> list[Manifest]:
    """With their status and no namespace, in a fixed order."""
    cells = sorted(cells, key=lambda cell: str(cell.placement))
    made: dict[tuple[str, str], Manifest] = {}
    for cell in cells:
        for bundle in _bundles(cell):
            if made.setdefault((BUNDLE, name := bundle["metadata"]["name"]), bundle) is not bundle:
                raise UsageError(
                    f"two bundles would both be named {name}",
                    hint="Export them to different namespaces, with --product and --cell.",
                )
    allowed = (gated for cell in cells for gated in cell.allowed.values())
    prefix = _uri_prefix(registry)
    for gated in sorted(allowed, key=lambda gated: _STANDINGS.index(gated.role)):
        publisher = _publisher(gated, policy)
        for member in gated.bundle.members:
            if isinstance(prompt := member.definition, Prompt):
                name = _name(member.id)
                catalog = made.setdefault((PROMPTS, name), _resource(PROMPTS, name, {"id": member.id, "versions": []}))
                if all(version["digest"] != member.digest for version in catalog["spec"]["versions"]):
                    uri = f"{prefix}/{gated.bundle.product}@{member.digest}"
                    version = {"digest": member.digest, "templateUri": uri, "variables": sorted(prompt.variables)}
                    catalog["spec"]["versions"].append(version | {"createdBy": publisher})
            elif member.id and member.kind in ("toolset", "serving"):
                kind, spec = (TOOLS, _tools(member)) if member.kind == "toolset" else (SERVING, _serving(member))
                name = f"{_name(member.id)}-{_short(member.digest)}"
                spec = {"id": member.id, "digest": member.digest} | spec
                made.setdefault((kind, name), _resource(kind, name, spec, standing=gated.role))
    for current in filter(None, (cell.current for cell in cells)):
        for id, digest in current.bundle.digests_of("prompt").items():
            made[PROMPTS, _name(id)]["status"].setdefault("current", digest)
    return [made[key] for key in sorted(made, key=lambda key: (list(PLURALS).index(key[0]), key[1]))]


def to_apply(resource: Manifest, namespace: str | None) -> Manifest:
    """Only the controller writes a status."""
    metadata = resource["metadata"] | ({"namespace": namespace} if namespace else {})
    return {key: value for key, value in resource.items() if key != "status"} | {"metadata": metadata}


def _bundles(cell: DesiredCell) -> Iterator[Manifest]:
    place = cell.placement
    name = f"{place.product}-{place.cell}" + ("" if place.label == PRODUCTION else f"-{place.label}")
    if cell.current:
        allowed = [{"digest": digest, "standing": gated.role} for digest, gated in cell.allowed.items()]
        yield _bundle(name, cell, cell.current, allowed=allowed)
    if cell.canary:
        yield _bundle(f"{name}-{CANARY}", cell, cell.canary)
    for digest in sorted(set(cell.tenants.values())):
        tenants = sorted(tenant for tenant, theirs in cell.tenants.items() if theirs == digest)
        yield _bundle(f"{name}-{_short(digest)}", cell, cell.allowed[digest], tenants=tenants)


def _bundle(name: str, cell: DesiredCell, gated: AllowedBundle, **status: Any) -> Manifest:
    bundle, change = gated.bundle, gated.verdict.change
    spec = json.loads(bundle.content)
    del spec["product"]
    for key in ("toolset", "servingConfig"):
        if not spec[key]["id"]:
            del spec[key]["id"]
    if change and (canary := change.canary):
        shadow = canary.shadow_sample_rate and {"sampleRate": canary.shadow_sample_rate}
        given = {"percent": canary.percent, "stickyBy": canary.sticky_by, "shadowCompare": shadow}
        spec["canary"] = {key: value for key, value in given.items() if value}
    changed_at = f"{cell.changed_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    status = {"bundleDigest": bundle.digest, "standing": gated.role, "seq": cell.seq, **status}
    resource = _resource(BUNDLE, name, spec, changedAt=changed_at, **status)
    resource["metadata"]["labels"] |= {PRODUCT_LABEL: bundle.product, CELL_LABEL: cell.placement.cell}
    resource["metadata"]["annotations"] = {BUNDLE_DIGEST: bundle.digest, LABEL_LABEL: gated.verdict.ref.label}
    return resource


def _tools(member: Member) -> dict[str, Any]:
    """Without `parameters`: the API server would sort their properties, whose order steers a model."""
    stored: dict[str, Any] = json.loads(member.content)
    for tool in stored["tools"]:
        tool.pop("parameters", None)
    return stored


def _serving(member: Member) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(member.content)
    if isinstance(stored.get("toolChoice"), dict):
        stored["forcedTool"] = stored.pop("toolChoice")["name"]
    return stored


def _resource(kind: str, name: str, spec: dict[str, Any], **status: Any) -> Manifest:
    metadata = {"name": name, "labels": dict(MANAGED_BY)}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def _publisher(gated: AllowedBundle, policy: Policy) -> str:
    assert gated.verdict.facts
    bundle = gated.bundle
    signatures = (item for item in gated.verdict.facts.evidence if item.statement.about(bundle.digest, SIGNATURE))
    role = OPERATOR if gated.verdict.facts.edit else PUBLISHER
    names = {str(item.signer) for item in signatures if item.rejection(policy, bundle.product, role) is None}
    return ", ".join(sorted(names))


def _uri_prefix(registry: str) -> str:
    """A directory has no host, and its path means nothing on another machine."""
    location = parse_location(registry)
    if isinstance(location, RegistryLocation):
        return f"oci://{location.host}/{location.prefix}".removesuffix("/")
    return "oci://"


def _name(id: str) -> str:
    """An id that Kubernetes would refuse gets a hash, so that no two ids share a name."""
    if is_dns_label(id):
        return id
    words = "-".join(re.findall("[a-z0-9]+", id.lower()[:100])) or "id"
    return f"{words}.{_short(digest_of(id.encode()))}"


def _short(digest: str) -> str:
    return digest.partition(":")[2][:12]
