"""One command on a store of its own, and what must hold after it was disturbed."""

import json
import os
import shutil
import uuid
from collections import Counter
from contextlib import closing
from functools import cache

from catalogctl.model.digests import digest_of
from catalogctl.model.envelope import PREDICATE_TYPE_ANNOTATION
from catalogctl.model.manifest import parse_manifest
from catalogctl.store.open import open_store
from catalogctl.store.referrers import list_referrers
from tests.faults.launcher import KILLED
from tests.faults.scenarios import SCENARIOS
from tests.support.cli import Cli
from tests.support.shop import PRODUCT

COMPLETE = os.environ.get("CATALOG_TEST_FAULTS") == "all"
SEED = os.environ.get("CATALOG_TEST_FAULTS_SEED", "1")

_KINDS = {}


class Ground:
    """Where stores are made: each is a copy of a folder under `root`, which `location` then names.

    The results of undisturbed runs come from the ground `reference`, if there is one.
    """

    def __init__(self, checkouts, root, location, through=lambda location: location, reference=None):
        self.checkouts, self.root, self.location, self.through = checkouts, root, location, through
        self.undisturbed = reference.undisturbed if reference else cache(self._undisturbed)
        self.served_at_start = {}

    def fresh(self, start):
        name = f"t{uuid.uuid4().hex}"
        if start != "empty":
            shutil.copytree(self.root / start.replace("damaged", "usual"), self.root / name, copy_function=shutil.copy)
        if start == "damaged":
            self.checkouts.damage(self.location(name))
        return name

    def _undisturbed(self, name):
        with Trial(self, name) as trial:
            start = SCENARIOS[name].start
            if start not in self.served_at_start:
                self.served_at_start[start] = trial.served()
            trial.cli(*trial.arguments)
            return self.served_at_start[start], trial.state()


def _kind(repository, tag):
    """A statement's subject and type. Its tag names its digest, so it is read once."""
    if tag not in _KINDS:
        manifest = parse_manifest(repository.get_manifest(tag))
        _KINDS[tag] = manifest.subject.digest, manifest.annotations[PREDICATE_TYPE_ANNOTATION]
    return _KINDS[tag]


class Trial:
    def __init__(self, ground, name):
        checkouts, self._ground, self._name, self._scenario = ground.checkouts, ground, name, SCENARIOS[name]
        store = ground.fresh(self._scenario.start)
        self.folder, self._location = ground.root / store, ground.location(store)
        self._memory = checkouts.folder / f"memory-{store}"
        names = {
            "store": ground.through(self._location),
            "usual": ground.through(ground.location("usual")),
            "good": checkouts.head["digest"],
        }
        self.arguments = [*(word.format(**names) for word in self._scenario.command.split()), "--json"]
        env = checkouts.shop.env | {"CATALOG_REGISTRY": names["store"], "CATALOG_STATE_DIR": str(self._memory)}
        self.cli = Cli((checkouts.edited if self._scenario.edited else checkouts.shop).cwd, env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for folder in (self.folder, self._memory):
            shutil.rmtree(folder, ignore_errors=True)

    def _read(self, *arguments):
        """As a reader on a new machine."""
        env = {"CATALOG_REGISTRY": self._location, "CATALOG_STATE_DIR": self._memory / uuid.uuid4().hex}
        return json.loads(self.cli(*arguments, "--json", code=None, env=env).out)

    def served(self, *options):
        results = self._read("verify", "--all", "--product", PRODUCT, *options).get("results", ())
        labels = {}
        for result in results:
            if result["ok"] and not result["bundle_digest"]:
                continue  # The history of a label that serves nothing.
            labels.setdefault(result["ref"].rpartition(":")[2], set()).add(
                (result["ref"], result["ok"], result["bundle_digest"])
            )
        return labels

    def state(self):
        """All that readers and other tools can see, apart from times, round numbers and signatures' bytes."""
        state = {"served": self.served("--history")}
        assert all(ok for scopes in state["served"].values() for _, ok, _ in scopes), state
        with closing(open_store(self._location)) as store:
            repository = store.repository(PRODUCT)
            tags = repository.tags()
            for label in self._scenario.labels:
                records = self._read("log", f"{PRODUCT}:{label}")["records"]
                state[f"moves of {label}"] = [
                    (
                        record["action"],
                        [each | {"evidence": bool(each["evidence"])} for each in record["changes"]],
                        record["error"],
                    )
                    for record in records
                    if record["action"] != "confirm"
                ]
                head = records[0]["digest"]
                state[f"tag {label} is the head"] = digest_of(repository.get_manifest(label) or b"") == head
                state[f"head of {label} lists its signature"] = bool(list_referrers(repository, head))
            state["content"] = {tag for tag in tags if "_" in tag and not tag.startswith(("evidence_", "signature_"))}
            kinds = Counter(_kind(repository, tag) for tag in tags if tag.startswith("evidence_"))
            listed = Counter(
                (subject, entry.annotations[PREDICATE_TYPE_ANNOTATION])
                for subject in {subject for subject, _ in kinds}
                for entry in list_referrers(repository, subject)
            )
        # A push that is run again may sign again. No gate counts those statements.
        tally = set if "push" in self._name else dict
        return state | {"statements": tally(kinds), "listed statements": tally(listed)}

    def check(self, outcome, causes, *, killed=False):
        """The store works again by now."""
        before, wanted = self._ground.undisturbed(self._name)
        assert "Traceback" not in outcome.err, outcome.err
        if killed:
            assert outcome.code == KILLED, outcome
        elif outcome.code:
            error = json.loads(outcome.out)["error"]
            assert outcome.code == 5 and any(cause in f"{error['message']} {error['hint']}" for cause in causes), error
        elif not (causes and any(cause in outcome.out + outcome.err for cause in causes)):
            assert self.state() == wanted
            return
        served = self.served()
        for label in {*before, *wanted["served"], *served}:
            whole = [wanted["served"].get(label), *([before.get(label)] if outcome.code else [])]
            assert served.get(label) in whole, f"{label} is half moved"
        self.cli(*self.arguments)
        state = self.state()
        if self._name == "renew" and state["moves of production"][1][0] == "renew":
            del state["moves of production"][0]  # Each run that gets far enough renews.
        assert state == wanted
