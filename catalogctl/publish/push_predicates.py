"""Builds what a push says about a bundle: its provenance, and the digests that it binds."""

import os
from collections.abc import Sequence
from typing import Any

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model
from catalogctl.model.digests import digest_of
from catalogctl.model.statement import Identity, Principal
from catalogctl.model.times import format_instant, utc_now
from catalogctl.source.draft import Draft
from catalogctl.source.git_provenance import GitState

BUILD_TYPE = "https://corp.example/buildtypes/catalogctl-push/v1"
LOCAL_BUILDER = "https://corp.example/builders/catalogctl/local"


def author_name(principal: Principal) -> str:
    return principal.name if isinstance(principal, Identity) else f"key:{digest_of(principal.der)}"


def bundle_predicate(bundle: Bundle) -> dict[str, Any]:
    """Lists every digest that a bundle binds, so that an admission policy can compare a pod's annotations."""
    spec = bundle.spec
    engines = [
        {"weightDigest": model.weight_digest, "servingImage": model.serving_image}
        for model in bundle.definitions(Model).values()
        if model.serving_image and model.weight_digest not in (None, bundle.weight_digest)
    ]
    fields = {
        "product": spec.product,
        "catalogVer": spec.catalog_ver,
        "evalDataset": spec.eval_dataset,
        "bundleDigest": bundle.digest,
        "promptDigest": spec.prompt.digest,
        "toolsetDigest": spec.toolset.digest,
        "servingConfigDigest": spec.serving_config.digest,
        "weightDigest": bundle.weight_digest,
        "weightUri": spec.weight_uri,
        "servingImage": bundle.serving_image,
        "fallbackModel": bundle.outside_digests.get("fallback model"),
        "otherEngines": engines or None,
        "members": [{"kind": member.kind, "id": member.id, "digest": member.digest} for member in bundle.members],
    }
    return _without_none(fields)


def provenance_predicate(drafts: Sequence[Draft], git: GitState | None, authors: list[str]) -> dict[str, Any]:
    """Returns SLSA provenance v1 for the bundles of one push."""
    builder, invocation = _builder()
    parameters = {
        "bundles": sorted(draft.path for draft in drafts),
        "catalog": git.path if git else None,
        "dirty": git.dirty if git else None,
        "tenants": _tenants(drafts) or None,
    }
    revision = (
        [_without_none({"uri": git.remote and f"git+{git.remote}", "digest": {"gitCommit": git.commit}})] if git else []
    )
    return {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": _without_none(parameters),
            "internalParameters": {"authors": authors},
            "resolvedDependencies": revision,
        },
        "runDetails": {
            "builder": {"id": builder},
            "metadata": _without_none({"invocationId": invocation, "finishedOn": format_instant(utc_now())}),
        },
    }


def _tenants(drafts: Sequence[Draft]) -> dict[str, list[str]]:
    """Returns the tenants of each bundle that no file gives to whole cells. A digest says nothing of them."""
    for_all = {draft.bundle.digest for draft in drafts if not draft.tenants}
    found: dict[str, set[str]] = {}
    for draft in drafts:
        if draft.bundle.digest not in for_all:
            found.setdefault(draft.bundle.digest, set()).update(draft.tenants)
    return {digest: sorted(tenants) for digest, tenants in found.items()}


def _builder() -> tuple[str, str | None]:
    """Returns the builder's id and the run's URL, from the environment of GitHub Actions or GitLab CI."""
    env = os.environ
    if (server := env.get("GITHUB_SERVER_URL")) and (workflow := env.get("GITHUB_WORKFLOW_REF")):
        run = f"{server}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{env.get('GITHUB_RUN_ID')}"
        return f"{server}/{workflow}", f"{run}/attempts/{env.get('GITHUB_RUN_ATTEMPT', '1')}"
    if env.get("GITLAB_CI") and (project := env.get("CI_PROJECT_URL")):
        return f"{project}/-/runners/{env.get('CI_RUNNER_ID')}", env.get("CI_JOB_URL")
    return LOCAL_BUILDER, None


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
