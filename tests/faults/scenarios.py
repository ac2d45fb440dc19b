"""Every command that writes, with the store that it starts from."""

import shutil
from dataclasses import dataclass

from catalogctl.model.tags import door_tag, record_tag, round_marker
from catalogctl.store.open import open_store
from tests.support.shop import BUNDLE, NO_GATES, PRODUCT, PRODUCTION, Shop

_APPROVE = f"approve {BUNDLE} --role security --for production --key keys/security-lead.key"


@dataclass(frozen=True)
class Scenario:
    command: str
    # The labels that it moves.
    labels: tuple = ()
    # The store that it starts from.
    start: str = "usual"
    # Whether the checkout has a bundle that is not published.
    edited: bool = False
    # About how many requests it makes, for the sample to choose among.
    requests: int = 35


SCENARIOS = {
    "first-push": Scenario("push --key keys/ci.key", start="empty", requests=60),
    "push": Scenario("push --key keys/ci.key", edited=True, requests=50),
    "push-to": Scenario("push --to staging --key keys/ci.key", ("staging",), edited=True, requests=80),
    "promote": Scenario(f"promote {BUNDLE} --to production --all-cells", ("production",)),
    "canary": Scenario(f"promote {BUNDLE} --to canary --percent 7", ("canary",)),
    "abort": Scenario(f"abort {PRODUCT}:canary --key keys/pager.key", ("canary",)),
    "rollback": Scenario(f"rollback {PRODUCTION}", ("production",)),
    "retire": Scenario(f"retire {PRODUCTION}", ("production",)),
    "renew": Scenario(f"renew {PRODUCT}:production", ("production",)),
    "attest": Scenario(f"attest {BUNDLE} --eval result.xml --unstamped --key keys/evals.key", requests=30),
    "approve": Scenario(
        f"approve {BUNDLE} --role eval-platform --for production --key keys/eval-lead.key", requests=25
    ),
    "own": Scenario(f"own {PRODUCT} prompt/support-system --by operator --key keys/ci.key", ("owners",)),
    "apply": Scenario("apply", ("staging", "production"), requests=65),
    "repair": Scenario(f"promote {BUNDLE} --to production --repair {{good}}", ("production",), start="damaged"),
    "first-copy": Scenario(
        "copy --registry {usual} --to {store} --product " + PRODUCT, ("production",), start="empty", requests=300
    ),
    "copy": Scenario(
        "copy --registry {usual} --to {store} --product " + PRODUCT, ("production",), start="behind", requests=180
    ),
}


class Checkouts:
    """Two checkouts, and the directories `usual` and `behind`, which is an earlier state of it."""

    def __init__(self, folder):
        self.folder = folder
        shop = self.shop = Shop.make(folder / "shop", labels=NO_GATES | {"production": {"approvals": {"security": 1}}})
        shop.env |= {"CATALOG_REGISTRY": str(folder / "usual"), "CATALOG_STATE_DIR": str(folder / "state")}
        roles = shop.read("trust.yaml")["roles"]
        shop.update("trust.yaml", roles=roles | {"releaser": ["release", "ci"], "operator": ["pager"]})
        wanted = {"product": PRODUCT, "bundle": BUNDLE, "cells": ["us-east", "us-west"]}
        shop.update("releases.yaml", releases=[wanted | {"label": label} for label in ("staging", "production")])
        (shop.cwd / "result.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
        self._release("One.", "--to", "production", "--all-cells")
        shutil.copytree(folder / "usual", folder / "behind")
        self._release("Two.", "--to", "production", "--all-cells")
        self._release("Three.", "--to", "canary")
        self.head = shop.json("log", f"{PRODUCT}:production")["records"][0]
        self.toolset = shop.json("resolve", PRODUCTION)["toolset_digest"]
        self.edited = Shop(shutil.copytree(shop.cwd, folder / "edited"), shop.env)
        self.edited.edit_prompt("Four.")

    def _release(self, line, *options):
        self.shop.push(line)
        self.shop(*_APPROVE.split())
        self.shop("promote", BUNDLE, *options)

    def damage(self, location):
        """Gives production a newest record that is none."""
        store, seq = open_store(location), self.head["seq"] + 1
        for tag in (door_tag("production", seq), record_tag("production", seq)):
            store.repository(PRODUCT).put_manifest(round_marker(tag), tag)
        store.close()
