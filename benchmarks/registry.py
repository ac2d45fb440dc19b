"""catalogctl beside a script of oras and cosign, on a real registry: with and without latency, and as one is hosted."""

from collections import defaultdict
from typing import NamedTuple

from benchmarks.contenders import EDITED, PRODUCT, Ours, Peer
from benchmarks.harness import DELAY_SECONDS, median, table
from benchmarks.workload import make_catalog, make_keys, real_prompts


class Network(NamedTuple):
    title: str
    delay: float
    secure: bool = False


NETWORKS = (
    Network(f"{DELAY_SECONDS * 1000:g} ms added to each request", DELAY_SECONDS),
    Network("TLS, a token service, and 60 ms added to each request", 0.06, secure=True),
    Network("No added delay", 0),
)
# Each job with its title, in the order in which they run.
JOBS = {
    "publish": "publish 40 objects",
    "push_again": "push with nothing changed",
    "push_edit": "push after a one-line edit in one of ten products",
    "promote": "promote to 40 cells",
    "verify_all": "verify 40 cells",
    "verify_distinct": "verify 40 cells, the peer each digest once",
    "verify_one": "verify one cell",
    "pull": "verify and pull one",
}
_HEADER = ("job", "catalogctl", "peer", "times as fast", "CPU seconds", "requests", "round trips")
_PHASES = ("job", "before the first request", "from then to the last answer", "after")


def run(bench):
    keys, prompts = make_keys(bench), bench.prompts and real_prompts(bench.prompts)
    catalogs = (
        make_catalog(bench, keys, release=2, prompts=prompts),
        make_catalog(bench, keys, release=2, edited=EDITED, prompts=prompts),
        make_catalog(bench, keys, [PRODUCT], release=1, prompts=prompts),
    )
    for network in NETWORKS:
        runs = defaultdict(list)
        for number in range(bench.runs):
            kinds = (Peer, Ours) if number % 2 else (Ours, Peer)
            for job, kind, result in _round(bench, keys, catalogs, network, kinds):
                runs[job, kind].append(result)
        rows = [_row(title, median(runs[job, Ours]), median(runs[job, Peer]), network) for job, title in JOBS.items()]
        yield table(network.title, (*_HEADER, "tokens", "connections") if network.secure else _HEADER, rows)
        if network is NETWORKS[0]:
            phases = [(JOBS[job], *_phases(median(runs[job, Ours]))) for job in JOBS if job != "verify_distinct"]
            yield table("Where catalogctl's time goes", _PHASES, phases)


def _round(bench, keys, catalogs, network, kinds):
    catalog, edited, earlier = catalogs
    with bench.registry(secure=network.secure) as (registry, proxy):
        contenders = [kind(bench, keys, catalog, registry, proxy) for kind in kinds]
        for job in JOBS:
            if job == "promote":
                # A label's first move is cheaper than a usual one, so the cells hold an earlier release.
                proxy.delay = 0
                for contender in contenders:
                    contender.release(earlier)
            proxy.delay = network.delay
            for contender in contenders:
                result = contender.push_edit(edited) if job == "push_edit" else getattr(contender, job)()
                yield job, type(contender), result


def _phases(ours):
    after = max(ours.seconds - ours.seconds_before - ours.seconds_asking, 0)
    return (f"{seconds * 1000:.0f} ms" for seconds in (ours.seconds_before, ours.seconds_asking, after))


def _row(title, ours, peer, network):
    counts = ["requests", "round_trips", *(["tokens", "connections"] if network.secure else [])]
    return (
        title,
        f"{ours.seconds:.2f} s",
        f"{peer.seconds:.2f} s",
        f"{peer.seconds / ours.seconds:.2f}",
        f"{ours.cpu_seconds:.2f} / {peer.cpu_seconds:.2f}",
        *(f"{getattr(ours, count)} / {getattr(peer, count)}" for count in counts),
    )
