"""Bundles with the same weights and image, and another chat template. Each needs an engine of its own."""

from contextlib import closing

import pytest

from catalogctl import Resolver
from catalogctl.cluster.admission.engine_differences import engine_differences
from catalogctl.cluster.admission.namespace_rules import MODE, WARN_ENGINES, NamespaceRules
from catalogctl.cluster.drift.ask_workers import WorkerReport, pod_target
from catalogctl.cluster.drift.compare import compare, unfit
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import ROLE_LABEL, Placement
from catalogctl.model.digests import digest_of
from catalogctl.model.engine_digest import engine_digest
from catalogctl.model.errors import OtherEngineSettings
from catalogctl.model.value import replace
from catalogctl.server.api.preload import Preloader, tenants_named
from catalogctl.server.api.server import ApiHandlers
from catalogctl.store.open import open_store
from tests.support.admission import RULES, exported_pod
from tests.support.every_key import SERVING, SPARE_IMAGE, SPARE_WEIGHTS, use_every_key
from tests.support.shop import PRODUCT, PRODUCTION

HERE = Placement(PRODUCT, "us-east", "production")
CANARY = replace(HERE, label="canary")


def release(shop, template, *options, prompt=None, **more):
    shop.write({"prompts/chat.jinja": f"{{{{ messages }}}} {template}"})
    shop.set_spec(SERVING, chatTemplate={"id": "chat"})
    digest = shop.release(prompt, *options, **more)
    return wanted_in(shop).allowed[digest].bundle


def wanted_in(shop):
    with closing(open_store(".catalog/registry", base=shop.cwd)) as store:
        labels = LabelCache(store, shop.cwd / "trust.yaml", None)
        labels.refresh([HERE])
        return labels.get(HERE)


def refusal(shop, bundle, place=HERE, **options):
    wanted, spec = wanted_in(shop), exported_pod(bundle, place, **options)["spec"]
    engines = [(allowed, option) for allowed in wanted.allowed.values() for option in allowed.engine_options]
    return "; ".join(engine_differences(spec, engines, wanted, NamespaceRules.of(RULES), None))


def gateway_of(shop, bundle):
    """Returns the resolver of the gateway beside this bundle's engine."""
    return Resolver(
        shop.cwd / ".catalog/registry",
        trust=shop.cwd / "trust.yaml",
        state_dir=shop.cwd.parent / bundle.digest[-6:],
        weight_digest=bundle.weight_digest,
        serving_image=bundle.serving_image,
        engine_digest=engine_digest(bundle),
    )


def served(gateway, tenant=None):
    gateway.reload()
    return gateway.resolve(PRODUCT, "us-east", tenant=tenant, sticky="one").bundle_digest


def running(shop, bundle, place=HERE, rules=RULES, tenant=None):
    pod = exported_pod(bundle, place, tenant=tenant)
    pod["metadata"] |= {"namespace": "n", "name": bundle.digest[-6:]}
    pod["status"] = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    with gateway_of(shop, bundle) as gateway:
        gateway.resolve(PRODUCT, "us-east", label=place.label, tenant=tenant)
        status = gateway.status()
    # `serve` says this of a cell whose tenant it preloads.
    status = replace(status, cells=[replace(cell, only_for_tenants=bool(tenant)) for cell in status.cells])
    return WorkerReport(pod_target(pod, {"n": HERE}, lambda namespace: rules), status)


def drift(shop, *reports):
    return [worker.why for worker in compare(HERE, wanted_in(shop), reports).workers]


def test_the_digest_keeps_its_form_and_has_nothing_of_a_prompt(shop):
    shop.set_spec(SERVING, engine={"maxModelLen": 8})
    first, reworded = release(shop, "a"), release(shop, "a", prompt="Be brief.")
    form = f'{{"chatTemplate":"{{{{ messages }}}} a","engine":{{"maxModelLen":8}},"names":["{first.weight_digest}"]}}'
    assert engine_digest(first) == engine_digest(reworded) == digest_of(form.encode())


def test_a_fallbacks_gateway_takes_no_bundle_that_needs_another_engine_for_it(shop):
    def released(prompt=None):
        digest = shop.release(prompt)
        return wanted_in(shop).allowed[digest].bundle

    use_every_key(shop)
    arguments = exported_pod(released(), HERE, "spare")["spec"]["containers"][1]["args"]
    given = dict(argument.split("=", 1) for argument in arguments[1:])
    assert given["--upstream-weights"] == SPARE_WEIGHTS
    engine = {"engine_digest": given["--engine-digest"], "engine_weights": SPARE_WEIGHTS}
    with Resolver(shop.cwd / ".catalog/registry", trust=shop.cwd / "trust.yaml", **engine) as gateway:
        shop.set_spec(SERVING, engine={"toolCallParser": "hermes", "maxModelLen": 8})
        fitting = released("Be brief.")
        assert served(gateway) == fitting.digest
        shop.update("models/spare.yaml", servingImage="registry.example.com/spare@sha256:" + "7c" * 32)
        other_image = released()
        assert served(gateway) == fitting.digest
        shop.update("models/spare.yaml", servingImage=SPARE_IMAGE)
        shop.set_spec("serving/spare.yaml", engine={"toolCallParser": "hermes"})
        other_parser = released()
        assert served(gateway) == fitting.digest
        refusals = [unfit(gateway.status(), each) for each in (fitting, other_image, other_parser)]
        assert [isinstance(each, OtherEngineSettings) for each in refusals] == [False, True, True]


def test_a_canarys_template_answers_only_for_the_canary(shop):
    current, canary = release(shop, "current"), release(shop, "new", "--percent", "100", to="canary")
    with gateway_of(shop, current) as gateway:
        assert served(gateway) == current.digest
    # The canary's engine may stand by for production, and serves nothing there until the promotion.
    assert refusal(shop, current) == refusal(shop, canary, CANARY) == refusal(shop, canary) == ""
    with gateway_of(shop, canary) as gateway, pytest.raises(OtherEngineSettings):
        served(gateway)
    assert drift(shop, running(shop, current), running(shop, canary, CANARY)) == [None, None]
    assert drift(shop, running(shop, current)) == [None, "no-engine"]


def test_a_tenants_template_answers_only_for_that_tenant(shop):
    current, tenants = release(shop, "current"), release(shop, "own", "--tenant", "acme")
    assert refusal(shop, current) == refusal(shop, tenants, tenant="acme") == ""
    assert drift(shop, running(shop, current), running(shop, tenants, tenant="acme")) == [None, None]
    assert drift(shop, running(shop, current)) == [None, "no-engine"]
    assert drift(shop, running(shop, current, rules=RULES | {MODE: WARN_ENGINES})) == [None, "no-engine"]
    with gateway_of(shop, tenants) as gateway:
        assert served(gateway, "acme") == tenants.digest
        release(shop, "current", prompt="Be brief.")
        with pytest.raises(OtherEngineSettings):
            served(gateway)
        # The cell's undo does not make the cell this pod's.
        shop("rollback", PRODUCTION)
        with pytest.raises(OtherEngineSettings):
            served(gateway)


def alarms(gateway, scope):
    """Returns the gauges that page, as `serve --preload PRODUCT/SCOPE` gives them."""
    preload, labels = [f"{PRODUCT}/{scope}"], {"product": PRODUCT, "cell": "us-east", "label": "production"}
    gateway.load(preload)
    gateway.reload()
    handlers = ApiHandlers(gateway, Preloader(gateway, preload, (), lambda: None, tenants_named(preload)))
    names = ("catalog_digest_drift", "catalog_reload_failing")
    return [handlers._metrics.get_sample_value(name, labels) for name in names]


def test_a_gateways_gauges_count_only_the_scopes_that_it_is_for(shop):
    current, tenants = release(shop, "current"), release(shop, "own", "--tenant", "acme")
    with gateway_of(shop, current) as of_cell, gateway_of(shop, tenants) as of_tenant:
        assert alarms(of_cell, "us-east") == alarms(of_tenant, "us-east/acme") == [0, 0]
        # This tenant has no entry, so it needs the cell's bundle.
        assert alarms(of_tenant, "us-east/globex") == [1, 1]
        release(shop, "next", "--tenant", "acme")
        assert (alarms(of_cell, "us-east"), alarms(of_tenant, "us-east/acme")) == ([0, 0], [1, 1])
        release(shop, "next")
        assert alarms(of_cell, "us-east") == [1, 1]


@pytest.mark.parametrize("tenant_stays", [False, True])
def test_the_old_engine_restarts_during_a_change_and_comes_back_after_its_undo(shop, tenant_stays):
    old = release(shop, "old")
    if tenant_stays:
        release(shop, "old", "--tenant", "acme")
    assert drift(shop, running(shop, old)) == [None]
    new = release(shop, "new")
    assert refusal(shop, old) == refusal(shop, new) == ""
    assert drift(shop, running(shop, old))[0] == "other-engine"
    shop("rollback", PRODUCTION)
    assert refusal(shop, old) == "" != refusal(shop, new)
    assert drift(shop, running(shop, old)) == [None]


def test_a_changed_engine_is_drift_without_its_role_label_too(shop):
    report = running(shop, release(shop, "current"))
    pod = report.target.engine_beside.pod
    del pod["metadata"]["labels"][ROLE_LABEL]
    pod["spec"]["containers"][0]["args"].append("--enable-lora")
    target = pod_target(pod, {"n": HERE}, lambda namespace: RULES)
    assert drift(shop, replace(report, target=target)) == ["other-engine"]


def test_an_undo_does_not_wait_for_the_engine_and_the_next_promotion_does(shop):
    old, new = release(shop, "old"), release(shop, "new", prompt="Be rude.")
    with gateway_of(shop, new) as gateway:
        assert served(gateway) == new.digest
        shop("rollback", PRODUCTION)
        assert served(gateway) == served(gateway) == old.digest
        assert gateway.status().cells[0].engine_mismatch == ["engine digest"]
    with gateway_of(shop, new) as restarted:
        assert served(restarted) == old.digest
        release(shop, "third", prompt="Be kind.")
        assert served(restarted) == old.digest
