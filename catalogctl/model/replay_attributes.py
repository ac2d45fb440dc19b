"""Lists the digests and names that identify a bundle in a replay, for the library and the command line alike."""

from typing import TypedDict

from catalogctl.model.bundle import Bundle


class BundleFields(TypedDict):
    product: str
    catalog_ver: str | None
    bundle_digest: str
    prompt_digest: str
    toolset_digest: str
    serving_config_digest: str
    weight_digest: str | None
    serving_image: str | None
    model: str | None
    eval_dataset: str | None


def bundle_fields(bundle: Bundle) -> BundleFields:
    spec, model = bundle.spec, bundle.model
    return BundleFields(
        product=spec.product,
        catalog_ver=spec.catalog_ver,
        bundle_digest=bundle.digest,
        prompt_digest=spec.prompt.digest,
        toolset_digest=spec.toolset.digest,
        serving_config_digest=spec.serving_config.digest,
        weight_digest=bundle.weight_digest,
        serving_image=bundle.serving_image,
        model=model.name if model else None,
        eval_dataset=spec.eval_dataset,
    )
