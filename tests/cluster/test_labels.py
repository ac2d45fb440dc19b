from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.placement import Placement
from catalogctl.model.errors import Unreachable
from catalogctl.store.open import open_store
from tests.support.fake_registry import FakeRegistry
from tests.support.shop import PRODUCT, PRODUCTION, Shop

HERE = Placement(PRODUCT, "us-east", "production")


def labels_of(shop, location=".catalog/registry"):
    return LabelCache(open_store(location, base=shop.cwd), shop.cwd / "trust.yaml", None)


def standings(labels):
    labels.refresh([HERE])
    return {digest: gated.role for digest, gated in labels.get(HERE).allowed.items()}


def test_current_canary_and_one_previous_are_allowed(shop):
    shop.release()
    previous, current = shop.release("Two."), shop.release("Three.")
    canary = shop.release("Four.", to="canary")
    shop.release("Five.", to="staging")
    labels = labels_of(shop)
    assert standings(labels) == {current: "current", canary: "canary", previous: "previous"}
    shop("abort", f"{PRODUCT}/us-east:canary")
    assert standings(labels) == {current: "current", previous: "previous"}
    shop("rollback", PRODUCTION)
    assert standings(labels)[previous] == "current"


def test_an_outage_keeps_the_last_known_good_and_a_revocation_still_counts(tmp_path):
    with FakeRegistry() as registry:
        shop = Shop.make(tmp_path / "shop", f"{registry.url}/catalog")
        previous, current = shop.release(), shop.release("Two.")
        labels = labels_of(shop, f"{registry.url}/catalog")
        assert standings(labels) == {current: "current", previous: "previous"}
        assert labels.is_current(HERE)
        labels.store.close()
    assert standings(labels) == {current: "current", previous: "previous"}
    assert isinstance(labels.error(HERE), Unreachable)
    assert not labels.is_current(HERE)
    shop.update("trust.yaml", revoked=[previous])
    assert standings(labels) == {current: "current"}


def test_a_broken_policy_file_keeps_the_last_policy(shop):
    digest = shop.release()
    labels = labels_of(shop)
    labels.refresh([HERE])
    (shop.cwd / "trust.yaml").write_text("signers: [")
    assert standings(labels) == {digest: "current"}
    assert labels.error(HERE)


def test_one_bad_placement_harms_no_other(shop):
    shop.release()
    labels = labels_of(shop)
    bad = [Placement(*names) for names in [("Not_Valid", "a", "production"), ("", "", ""), (PRODUCT, "a", "nope")]]
    bad.append(Placement("unpublished", "us-east", "production"))
    labels.refresh([*bad, HERE])
    assert labels.get(HERE).current
    for placement in bad:
        assert (labels.is_read(placement), labels.is_current(placement), labels.get(placement)) == (True, False, None)
    labels.refresh([])
    assert not labels.is_read(HERE)
