"""The real writer and reader under a seeded scheduler that lets one actor make one request at a time.

In half of the runs the store's reads lag, for all actors or for some, and always or now and then.

More seeds than the suite runs: python -m tests.release.simulation FIRST LAST [LAG]
"""

import math
import os
import random
import sys
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError, Conflict, VerificationError
from catalogctl.release.lag_notice import put_lag_notice
from catalogctl.store.lag import MIN_SETTLE_SECONDS
from tests.support.memory_store import MemoryStore
from tests.support.world import PRODUCT, A, B, C, D, Killed, World, bundle

LABEL = "shop:production"
CELLS = ("us", "eu", "ap", "sa")
NEW = (C, D, bundle("E"), bundle("F"))
LAGS = ("steady", "one side", "remembered", "noticed")


@dataclass(eq=False)
class Actor:
    name: str
    act: object
    dies_at: float = float("inf")
    # Right after it puts a door, which leaves the record before it unsettled.
    dies_in_a_round: bool = False
    # The chance that a read of a tag is stale, and for how many seconds after a write it can be.
    stale_odds: float = 0
    lag: float = 0
    requests: int = 0
    wakes_at: int = 0
    done: bool = False
    result: object = None
    error: BaseException | None = None
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))


class Scheduler:
    """Time is the count of requests. With no patience a pause takes none, so writers overrun each other's rounds."""

    def __init__(self, chance, lagging):
        self._chance = chance
        # Waiting out a lag works only if a pause takes time.
        self._patience = chance.choice([20, 200] if lagging else [0, 0, 20, 200])
        # For each tag, the time of each write and the digest that it replaced.
        self._writes = {}
        self.stale_reads = 0
        self._switch = chance.choice([0.05, 0.2, 1])
        self._stall = chance.choice([0, 0.4, 0.8])
        self._finished = threading.Semaphore(0)
        self._actors, self._current, self._time = [], None, 0

    def run(self, store, actors):
        self._actors = actors
        threads = [threading.Thread(target=self._live, args=[actor], daemon=True) for actor in actors]
        store.before_request = self._before_request
        repository = self._repository = store.repository(PRODUCT)
        repository._resolve = partial(self._resolve_with_lag, repository._resolve)
        for thread in threads:
            thread.start()
        self._pass_turn()
        assert self._finished.acquire(timeout=60), "the actors hang"
        store.before_request = None
        del repository._resolve
        for thread in threads:
            thread.join()

    def sleep(self, seconds):
        self._current.wakes_at = self._time + math.ceil(seconds * self._patience)

    def seconds(self):
        return self._time / self._patience if self._patience else 0

    def _resolve_with_lag(self, resolve, operation, reference):
        """A stale read gives the tag as it was before any one of its recent writes, so reads can also go back."""
        digest, actor = resolve(operation, reference), self._current
        since = self._time - actor.lag * self._patience
        recent = [before for written_at, before in self._writes.get(reference, ()) if written_at > since]
        if not (recent and self._chance.random() < actor.stale_odds):
            return digest
        self.stale_reads += 1
        return recent[0] if actor.stale_odds == 1 else self._chance.choice(recent)

    def _live(self, actor):
        actor.turn.acquire()
        try:
            actor.result = actor.act()
        except BaseException as error:
            actor.error = error
        actor.done = True
        self._pass_turn()

    def _before_request(self, operation, reference):
        actor = self._current
        # A stall before the record goes up is what lets the next winner build without it.
        odds = self._stall if reference.rpartition(".")[2].isdigit() else self._stall / 8
        if operation == "put_manifest" and self._chance.random() < odds:
            actor.wakes_at = self._time + self._chance.randrange(500)
        self._pass_turn()
        actor.turn.acquire()
        if actor.requests >= actor.dies_at:
            raise Killed
        actor.requests += 1
        if operation == "put_manifest" and not is_digest(reference):
            self._writes.setdefault(reference, []).append((self._time, self._repository.tag_map.get(reference)))
        if actor.dies_in_a_round and operation == "put_manifest" and reference.endswith(".door"):
            actor.dies_at = actor.requests

    def _pass_turn(self):
        alive = [actor for actor in self._actors if not actor.done]
        if not alive:
            self._finished.release()
            return
        self._time = max(self._time + 1, min(actor.wakes_at for actor in alive))
        ready = [actor for actor in alive if actor.wakes_at <= self._time]
        if self._current not in ready or self._chance.random() < self._switch:
            self._current = self._chance.choice(ready)
        self._current.turn.release()


class Simulation:
    """Every cell has had A and then B. Each writer gives its name as the reason, which marks its records.

    The lag is one of those under which nothing may be lost:

    - "steady": every read lags, and no writer knows it beforehand.
    - "one side": as "steady" for some writers, while the others' reads are fresh.
    - "remembered": reads lag now and then, and the writers' machines have seen that before.
    - "noticed": reads lag now and then, and only the notice in the registry says so.
    """

    def __init__(self, seed, lag=None):
        self.chance = chance = random.Random(seed)
        self.world = world = World(MemoryStore(immutable_tags=chance.random() < 0.4, referrers_api=True))
        world.release(A, B, scopes=CELLS)
        world.push(*NEW)
        self.lag = lag or chance.choice(["none"] * len(LAGS) + list(LAGS))
        self.scheduler = Scheduler(chance, lagging=self.lag != "none")
        self.kind = chance.choice(["own cells", "same expect", "mixed"])
        self.moves = {f"writer {number}": self._move(number) for number in range(chance.randint(2, 4))}
        self.memories = [world.memory(), world.memory()]
        self.done = []
        self.writers = [Actor(name, self._writing(name)) for name in self.moves]
        for writer in self.writers:
            writer.dies_in_a_round = chance.random() < 0.2
            if chance.random() < 0.15:
                writer.dies_at = chance.randrange(60)
        self.readers = [Actor("reader", self._reading(memory)) for memory in (None, *self.memories)]
        self._set_lag()

    def _set_lag(self):
        if self.lag == "none":
            return
        seconds = self.chance.choice([0.5, 1, MIN_SETTLE_SECONDS])
        for actor in self.writers + self.readers:
            actor.lag, actor.stale_odds = seconds, 1
            if self.lag == "one side":
                actor.stale_odds = self.chance.choice([0, 1]) if actor in self.writers else 0
            elif self.lag != "steady":
                actor.stale_odds = self.chance.choice([0, 0.2, 0.6, 1])
        if self.lag == "noticed":
            put_lag_notice(self.world.repo, self.world.now)

    def run(self):
        """Checks every promise, and returns what happened, so that a test can tell that hard cases were reached."""
        world = self.world
        self.scheduler.run(world.store, self.writers + self.readers)
        for actor in self.writers + self.readers:
            if actor.error and not (actor in self.writers and isinstance(actor.error, Killed | Conflict)):
                raise AssertionError(f"{actor.name} failed") from actor.error
        world.renew()
        landed, history = self._landed()
        for writer in self.writers:
            if writer.error is None:
                wanted = [moved.seq for moved in writer.result if moved.changed][:1]
                assert landed.get(writer.name, []) == wanted, f"the move of {writer.name} was lost or repeated"
            elif isinstance(writer.error, Conflict):
                assert writer.name not in landed, f"{writer.name} had a conflict, and landed"
                assert self.kind != "own cells", f"{writer.name} had a conflict in a cell of its own"
        killed = [writer.name for writer in self.writers if isinstance(writer.error, Killed)]
        if self.kind == "same expect":
            assert len(landed) == 1 or (killed and not landed), f"{len(landed)} writers won the same --expect"
        for name in killed:
            self._rerun(name, landed)
        for memory in (None, *self.memories):
            assert world.refusal(LABEL, memory=memory, history=True) is None
        records = [tag for tag in world.repo.tags() if tag.removeprefix("production.").isdigit()]
        return Counter(
            orphans=sum(int(tag.partition(".")[2]) < history[0].seq for tag in records) - (len(history) - 1),
            confirms=sum(record.header.action == "confirm" for record in history),
            conflicts=sum(isinstance(writer.error, Conflict) for writer in self.writers),
            kills=len(killed),
            stale_reads=self.scheduler.stale_reads,
            requests=len(world.store.requests),
        )

    def _move(self, number):
        world, new = self.world, NEW[number]
        if self.kind == "same expect":
            return lambda **how: world.promote(new, expect=B.digest, **how)
        cells = [CELLS[number]] if self.kind == "own cells" else self.chance.sample(CELLS[:3], 2)
        ref = f"shop/{cells[0]}:production"
        return self.chance.choice(
            [
                lambda **how: world.promote(new, scopes=cells, **how),
                lambda **how: world.rollback(ref, **how),
                lambda **how: world.retire(ref, **how),
            ]
        )

    def _writing(self, name):
        memory = self.chance.choice([None, *self.memories])
        jitter, delay = random.Random(self.chance.random()), self.chance.random() / 2

        def act():
            self.scheduler.sleep(delay)
            reader = self.world.reader(memory, sleep=self.scheduler.sleep)
            reader.lag.timer = self.scheduler.seconds
            if self.lag == "remembered":
                reader.lag.expect_lag()
            moved = self.moves[name](reader=reader, jitter=jitter, reason=name)
            self.done += [item for item in moved if item.changed]
            return moved

        return act

    def _reading(self, memory):
        def act():
            for _ in range(5):
                self.scheduler.sleep(self.chance.random() / 2)
                done_before = list(self.done)
                try:
                    label = self.world.reader(memory).product("shop").view("production")
                except VerificationError:
                    # A reader that waits for nothing may see a record before its signature. `run` checks its memory.
                    if self.lag in ("remembered", "noticed"):
                        continue
                    raise
                for scope in label.scopes.values():
                    assert scope.error is None
                for moved in done_before:
                    assert label.state.entries[moved.ref.scope].seq >= moved.seq, "a reader missed a finished move"

        return act

    def _landed(self):
        history = [entry.record for entry in self.world.log(LABEL)]
        landed = {}
        for record in history:
            if record.changes and record.header.reason:
                landed.setdefault(record.header.reason, []).append(record.seq)
        assert all(len(seqs) == 1 for seqs in landed.values()), "a move was applied twice"
        return landed, history

    def _rerun(self, name, landed):
        try:
            moved = self.moves[name]()
        except Conflict:
            # Its --expect is past, or another writer has rolled its bundle back.
            assert self.kind != "own cells"
            return
        state = self.world.head().state
        assert all(state.bundle(item.ref.scope) == item.bundle_digest for item in moved)
        if self.kind == "own cells":
            assert moved[0].changed == (name not in landed)


def simulate(seeds, lag=None):
    seen = Counter()
    for seed in seeds:
        try:
            seen += Simulation(seed, lag).run()
        except (AssertionError, CatalogError) as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        os.environ["CATALOG_STATE_DIR"] = state
        print(dict(simulate(range(int(sys.argv[1]), int(sys.argv[2]) + 1), *sys.argv[3:])))
