"""catalogctl beside a script of oras and cosign, on a real registry with and without latency."""

from collections import defaultdict

from benchmarks.contenders import PRODUCT, Ours, Peer
from benchmarks.harness import DELAY_SECONDS, median, table
from benchmarks.workload import make_catalog, make_keys

# In the order in which they run: each job's title, and how many times as fast as the peer it should be.
JOBS = {
    "publish": ("publish 40 objects", 3),
    "push_again": ("push with nothing changed", 0.5),
    "promote": ("promote to 40 cells", 2),
    "verify_all": ("verify 40 cells", 4),
    "verify_distinct": ("verify 40 cells, the peer each digest once", None),
    "verify_one": ("verify one cell", 2),
    "pull": ("verify and pull one", 2),
}
_HEADER = ("job", "catalogctl", "peer", "times as fast", "wanted", "CPU seconds", "requests", "round trips")
_PHASES = ("job", "before the first request", "from then to the last answer", "after")


def run(bench):
    keys = make_keys(bench)
    catalog, earlier = make_catalog(bench, keys, release=2), make_catalog(bench, keys, [PRODUCT], release=1)
    for delay in (DELAY_SECONDS, 0):
        runs = defaultdict(list)
        for number in range(bench.runs):
            for job, contender, result in _round(bench, keys, catalog, earlier, delay, peer_first=number % 2):
                runs[job, contender].append(result)
        rows = [
            _row(title, wanted if delay else None, median(runs[job, Ours]), median(runs[job, Peer]))
            for job, (title, wanted) in JOBS.items()
        ]
        yield table(f"{delay * 1000:g} ms added to each request" if delay else "No added delay", _HEADER, rows)
        if delay:
            phases = [(title, *_phases(median(runs[job, Ours]))) for job, (title, wanted) in JOBS.items() if wanted]
            yield table("Where catalogctl's time goes", _PHASES, phases)


def _round(bench, keys, catalog, earlier, delay, peer_first):
    with bench.registry() as (registry, proxy):
        contenders = [
            kind(bench, keys, catalog, registry, proxy) for kind in ((Peer, Ours) if peer_first else (Ours, Peer))
        ]
        for job in JOBS:
            if job == "promote":
                # A label's first move is cheaper than a usual one, so the cells hold an earlier release.
                proxy.delay = 0
                for contender in contenders:
                    contender.release(earlier)
            proxy.delay = delay
            for contender in contenders:
                yield job, type(contender), getattr(contender, job)()


def _phases(ours):
    after = max(ours.seconds - ours.seconds_before - ours.seconds_asking, 0)
    return (f"{seconds * 1000:.0f} ms" for seconds in (ours.seconds_before, ours.seconds_asking, after))


def _row(title, wanted, ours, peer):
    ratio = peer.seconds / ours.seconds
    return (
        title,
        f"{ours.seconds:.2f} s",
        f"{peer.seconds:.2f} s",
        f"{ratio:.2f}",
        f"{wanted}: {'met' if ratio >= wanted else 'missed'}" if wanted else "",
        f"{ours.cpu_seconds:.2f} / {peer.cpu_seconds:.2f}",
        f"{ours.requests} / {peer.requests}",
        f"{ours.round_trips} / {peer.round_trips}",
    )
