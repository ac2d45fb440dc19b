"""Exports the CustomResourceDefinitions for CatalogBundle, PromptCatalog, ToolCatalog and ServingConfig."""

from typing import Any

from catalogctl.cluster.manifests import KubeObject, kube_object
from catalogctl.cluster.placement import BUNDLE_DIGEST, CELL_LABEL, GROUP

BUNDLE, PROMPTS, TOOLS, SERVING = "CatalogBundle", "PromptCatalog", "ToolCatalog", "ServingConfig"
PLURALS = {kind: f"{kind.lower()}s" for kind in (BUNDLE, PROMPTS, TOOLS, SERVING)}

_Schema = dict[str, Any]

_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_DIGEST = {"type": "string", "maxLength": 71, "pattern": "^sha256:[0-9a-f]{64}$"}
_PINNED = {"type": "string", "pattern": "@sha256:[0-9a-f]{64}$"}
_STANDING = {"type": "string", "enum": ["current", "canary", "previous"]}


def _object(*required: str, **properties: _Schema) -> _Schema:
    return {"type": "object", **({"required": list(required)} if required else {}), "properties": properties}


def _list(items: _Schema) -> _Schema:
    return {"type": "array", "items": items}


def _immutable(schema: _Schema, what: str) -> _Schema:
    return schema | {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": f"{what} is immutable"}]}


_LINK = _object("digest", id=_TEXT, digest=_DIGEST)

_BUNDLE = _object(
    "prompt",
    "toolset",
    "servingConfig",
    catalogVer=_TEXT,
    prompt=_LINK,
    prompts=_list(_LINK),
    toolset=_LINK,
    servingConfig=_LINK,
    model=_LINK,
    agents=_list(_LINK),
    weightDigest=_DIGEST,
    weightUri=_TEXT,
    servingImage=_PINNED,
    evalDataset=_TEXT,
    canary=_object(
        "percent",
        percent=_NUMBER | {"minimum": 0, "maximum": 100},
        stickyBy=_TEXT,
        shadowCompare=_object(sampleRate=_NUMBER),
    ),
)
_BUNDLE_STATUS = _object(
    bundleDigest=_DIGEST,
    standing=_STANDING,
    seq=_INTEGER,
    changedAt=_TEXT | {"format": "date-time"},
    tenants=_list(_TEXT),
    allowed=_list(_object("digest", "standing", digest=_DIGEST, standing=_STANDING)),
)

_VERSION = _object(
    "digest",
    "templateUri",
    "variables",
    digest=_DIGEST,
    templateUri=_TEXT | {"pattern": "^oci://.*@sha256:[0-9a-f]{64}$"},
    # The API server takes a rule only if it can bound the rule's cost.
    variables=_immutable(_list(_TEXT) | {"maxItems": 10_000}, "a version's list of variables"),
    createdBy=_TEXT,
)
_BY_DIGEST = {"maxItems": 2_000, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["digest"]}
_PROMPTS = _object("id", "versions", id=_immutable(_TEXT, "the id"), versions=_list(_VERSION) | _BY_DIGEST)

_TOOL = _object(
    "name",
    "side_effect",
    "sandbox",
    name=_TEXT,
    description=_TEXT,
    side_effect=_TEXT | {"enum": ["read", "write", "money", "admin"]},
    sandbox=_object("egress", egress=_TEXT, identity=_TEXT),
    schema=_LINK,
    handler=_TEXT,
    roles=_list(_TEXT),
    requires_human_approval_above_usd=_NUMBER,
    amount_argument=_TEXT,
)
_TOOLS = _object(
    "id",
    "digest",
    "tools",
    id=_TEXT,
    digest=_DIGEST,
    tools=_list(_TOOL),
    allowlist=_object("product", product=_TEXT, roles=_list(_TEXT)),
)

_SERVING = _object(
    "id",
    "digest",
    id=_TEXT,
    digest=_DIGEST,
    sampling=_object(
        **dict.fromkeys(("temperature", "topP", "presencePenalty", "frequencyPenalty", "repetitionPenalty"), _NUMBER),
        **dict.fromkeys(("topK", "maxTokens", "seed"), _INTEGER),
    ),
    stop=_list(_TEXT),
    structuredOutput=_LINK,
    router=_object(policy=_TEXT, fallbackModel=_TEXT),
    guardrails=_LINK,
    # A rule cannot see a field that has two types, so a named tool has a field of its own.
    toolChoice=_TEXT | {"enum": ["auto", "none", "required"]},
    forcedTool=_TEXT,
    strict={"type": "boolean"},
    chatTemplate=_LINK,
    engine=_object(toolCallParser=_TEXT, maxModelLen=_INTEGER, quantization=_TEXT, dtype=_TEXT),
)
_MEMBER_STATUS = _object(standing=_STANDING)


def crds() -> list[KubeObject]:
    digest, standing = _column("Digest", ".spec.digest"), _column("Standing", ".status.standing")
    return [
        _crd(
            BUNDLE,
            "The bundle that a label gives a cell.",
            _BUNDLE,
            _BUNDLE_STATUS,
            _column("Cell", f".metadata.labels.{_escaped(CELL_LABEL)}"),
            _column("Version", ".spec.catalogVer"),
            standing,
            _column("Seq", ".status.seq", "integer"),
            _column("Digest", f".metadata.annotations.{_escaped(BUNDLE_DIGEST)}"),
            _column("Prompt", ".spec.prompt.digest") | {"priority": 1},
            _column("Changed", ".status.changedAt", "date"),
        ),
        _crd(
            PROMPTS,
            "The versions of one prompt that may run.",
            _PROMPTS,
            _object(current=_DIGEST),
            _column("Prompt", ".spec.id"),
            _column("Current", ".status.current"),
        ),
        _crd(TOOLS, "One version of a toolset.", _immutable(_TOOLS, "the spec"), _MEMBER_STATUS, standing, digest),
        _crd(
            SERVING,
            "One version of a serving config.",
            _immutable(_SERVING, "the spec"),
            _MEMBER_STATUS,
            standing,
            _column("Temperature", ".spec.sampling.temperature", "number"),
            digest,
        ),
    ]


def _crd(kind: str, summary: str, spec: _Schema, status: _Schema, *columns: _Schema) -> KubeObject:
    description = f"{summary} It is a view of signed labels: editing it changes nothing that is served."
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": list(columns),
        "schema": {"openAPIV3Schema": {"description": description} | _object("spec", spec=spec, status=status)},
    }
    names = {"kind": kind, "plural": PLURALS[kind], "singular": kind.lower(), "categories": ["catalog"]}
    crd = kube_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{PLURALS[kind]}.{GROUP}")
    return crd | {"spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]}}


def _column(name: str, path: str, type: str = "string") -> _Schema:
    return {"name": name, "type": type, "jsonPath": path}


def _escaped(key: str) -> str:
    return key.replace(".", r"\.")
