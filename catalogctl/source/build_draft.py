"""Builds a draft from a valid file in bundles/."""

from typing import Any

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.document import shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.model.names import is_dns_label, is_tenant
from catalogctl.source.draft import CanaryDefaults, Draft
from catalogctl.source.source_file import SourceFile

PRODUCT_LABEL = "catalog.corp/product"
_CELL_LABEL = "catalog.corp/cell"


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
        if not is_tenant(tenant):  # The schema has checked the length and the separators.
            at = ("spec", "tenants", index)
            raise source.error(at, "the tenant has a character that is not printable", "Remove that character.")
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
