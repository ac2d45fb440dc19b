"""Builds the draft of a bundle, or a member such as a toolset, from its valid YAML or JSON file.

Differences that are only spelling are dropped here, so that they change no digest.
"""

from typing import Any

import msgspec

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import Agent, Allowlist, Guardrail, Link, Model, Schema, Serving, Tool, Toolset
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET, Member
from catalogctl.model.names import is_dns_label, is_tenant
from catalogctl.model.parse_yaml_json import children, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.draft import CanaryDefaults, Draft
from catalogctl.source.prompt_formats.header import WHOLE_NUMBERS
from catalogctl.source.source_file import SourceFile

PRODUCT_LABEL = "catalog.corp/product"
_CELL_LABEL = "catalog.corp/cell"
_WHOLE_NUMBER_PATHS = (*(("spec", "sampling", key) for key in WHOLE_NUMBERS), ("spec", "engine", "maxModelLen"))


def product_of(source: SourceFile) -> Any:
    """Returns the product that a bundle file names, which is the file's id by default. The file may be invalid."""
    return source.document.get("metadata", "labels", PRODUCT_LABEL) or source.id


def build_draft(source: SourceFile) -> Draft:
    referenced = (each.member() for each in source.closure() if each is not source)
    members = {(member.kind, member.id): member for member in (EMPTY_TOOLSET, EMPTY_SERVING, *referenced)}
    spec = _spec(source)
    try:
        bundle = Bundle.of(spec, lambda kind, link: members[kind, link.id])
    except InvalidInput as error:
        raise source.error(("spec",), error.message, error.hint) from None
    _check_weights(source, bundle)
    get = source.document.get
    canary = CanaryDefaults(
        percent=get("spec", "canary", "percent"),
        sticky_by=get("spec", "canary", "stickyBy"),
        sample_rate=get("spec", "canary", "shadowCompare", "sampleRate") or None,
        baseline_prompt_digest=get("spec", "canary", "shadowCompare", "baselinePromptDigest"),
    )
    return Draft(
        source.id,
        source.path,
        bundle,
        cell=get("metadata", "labels", _CELL_LABEL),
        cells=tuple(get("spec", "cells") or ()),
        tenants=_tenants(source),
        label=get("spec", "prompt", "label"),
        canary=None if canary == CanaryDefaults() else canary,
    )


def _tenants(source: SourceFile) -> tuple[str, ...]:
    tenants = tuple(source.document.get("spec", "tenants") or ())
    for index, tenant in enumerate(tenants):
        at = ("spec", "tenants", index)
        if not is_tenant(tenant):  # The schema has checked the length and the separators.
            raise source.error(at, "the tenant has a character that is not printable", "Remove that character.")
        if tenant != tenant.strip():
            raise source.error(at, "the tenant begins or ends with a space", "Remove the space.")
    return tenants


def _spec(source: SourceFile) -> BundleSpec:
    product = product_of(source)
    if not is_dns_label(product):
        raise source.error(
            ("metadata",),
            f"the bundle's id {shown(product)} cannot name its product",
            f"Set the label {PRODUCT_LABEL} to up to 63 lower-case letters, digits and hyphens.",
        )
    prompt = source.targets["spec", "prompt"].member().link
    others = set(source.links("spec", "prompts"))
    return BundleSpec(
        product=product,
        prompt=prompt,
        toolset=source.link("spec", "toolset") or EMPTY_TOOLSET.link,
        serving_config=source.link("spec", "servingConfig") or EMPTY_SERVING.link,
        model=source.link("spec", "model"),
        prompts=tuple(sorted(others - {prompt}, key=lambda link: link.id)),
        agents=tuple(sorted(source.links("spec", "agents"), key=lambda link: link.id)),
        catalog_ver=source.document.get("spec", "catalogVer"),
        eval_dataset=source.document.get("spec", "evalDataset"),
        weight_digest=_unless_in_model_file(source, "weightDigest"),
        weight_uri=source.document.get("spec", "weightUri"),
        serving_image=_unless_in_model_file(source, "servingImage"),
    )


def _unless_in_model_file(source: SourceFile, key: str) -> Any:
    """Returns the bundle's value for `key`, or None if its model's file has it, so that it is stored only once."""
    own = source.document.get("spec", key)
    model = source.targets.get(("spec", "model"))
    if model is None or model.document.get(key) is None:
        return own
    if own not in (None, model.document.get(key)):
        raise source.error(("spec", key), f"spec.{key} differs from the one in {model.path}", "Keep one of the two.")
    return None


def _check_weights(source: SourceFile, bundle: Bundle) -> None:
    hosted = bundle.model and not (bundle.weight_digest or bundle.serving_image or bundle.spec.weight_uri)
    if not hosted and not (bundle.weight_digest and bundle.serving_image):
        raise source.error(
            ("spec",),
            "a bundle needs either a hosted model, or weightDigest with servingImage",
            "Name a file in models/ as spec.model, or give both spec.weightDigest and spec.servingImage.",
        )


def build_schema(source: SourceFile) -> Member:
    return Member.of(source.id, Schema(source.document.value))


def build_guardrail(source: SourceFile) -> Member:
    return Member.of(source.id, Guardrail(source.document.value))


def build_model(source: SourceFile) -> Member:
    return Member.of(source.id, msgspec.convert(source.document.value, Model))


def build_toolset(source: SourceFile) -> Member:
    tools = tuple(_tool(tool, source.link(*at, "schema")) for at, tool in source.document.select("tools", "*"))
    allowlist = source.document.get("allowlist")
    return Member.of(
        source.id, Toolset(tools, Allowlist(allowlist["product"], _roles(allowlist)) if allowlist else None)
    )


def build_serving(source: SourceFile) -> Member:
    for at in _WHOLE_NUMBER_PATHS:
        # JSON Schema calls 1e30 an integer.
        if isinstance(source.document.get(*at), float):
            raise source.error(at, f"{key_name(at)} is too large", "Write up to 15 digits.")
    # An empty setting is the same as none, but `strict: false` is a setting.
    spec = {key: value for key, value in children(source.document.get("spec")) if value or value is False}
    if isinstance(spec.get("stop"), str):
        spec["stop"] = [spec["stop"]]
    links = {at[-1]: target.member().link for at, target in source.targets.items()}
    return Member.of(source.id, msgspec.convert(spec | links, Serving))


def build_agent(source: SourceFile) -> Member:
    agent = Agent(
        prompt=source.targets["prompt",].member().link,
        model=source.link("model"),
        skills=source.links("skills"),
        tools=tuple(sorted(set(source.document.get("tools") or ()))),
        description=source.document.get("description") or None,
    )
    return Member.of(source.id, agent)


def _tool(written: dict[str, Any], schema: Link | None) -> Tool:
    fields = written | {"schema": schema, "roles": _roles(written)}
    fields.pop("schema_digest", None)  # The link holds the digest.
    if fields.get("handler") == fields["name"]:
        del fields["handler"]
    return msgspec.convert(fields, Tool)


def _roles(written: dict[str, Any]) -> tuple[str, ...] | None:
    """Returns the sorted roles. None means that anyone may call, and an empty list that nobody may."""
    return tuple(sorted(set(written["roles"]))) if "roles" in written else None
