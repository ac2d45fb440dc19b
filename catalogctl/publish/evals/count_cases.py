"""Counts the cases of an eval run for one bundle. A case is stamped if the result names that bundle's digest."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from statistics import mean
from typing import Any, Literal, NamedTuple

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import hex_of, short
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB
from catalogctl.model.statement import MetricSummary
from catalogctl.model.value import Value, cached_property, replace

STAMP_KEY = "catalog_bundle_digest"
MAX_RESULT_BYTES = 64 * MIB
# Every reader of a label fetches the statement of metrics, so it must stay small.
MAX_METRICS = 100

_DIGEST = re.compile(r"(?:([a-z0-9-]{1,63})@)?sha256:([0-9a-f]{7,64})(?![0-9a-f])|^([0-9a-f]{64})$")
_UNNAMED = "unnamed case "
_BUNDLE_KEY = re.compile(r"bundle|catalog|^digest$", re.IGNORECASE)


class Mention(NamedTuple):
    """A digest that appears in a result."""

    # This may be only a prefix.
    digest: str
    product: str | None
    # This is set if its place says that it is a bundle's. Elsewhere a digest may be a dataset's or a document's.
    of_a_bundle: bool


def mentions_in(value: Any, of_a_bundle: bool = False) -> Iterator[Mention]:
    if isinstance(value, str):
        text = value.strip().lower()
        if "sha256:" in text or len(text) == 64:
            for product, prefixed, bare in _DIGEST.findall(text):
                yield Mention(f"sha256:{prefixed or bare}", product or None, of_a_bundle)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from mentions_in(item, bool(_BUNDLE_KEY.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from mentions_in(item, of_a_bundle)


def _names_bundle(mentions: Iterable[Mention], bundle: Bundle) -> bool:
    return any(mention.digest == bundle.digest for mention in mentions)


def _other_bundles(mentions: Iterable[Mention], bundle: Bundle) -> list[str]:
    # A self-hosted model goes by its weights' digest, and a harness may record every part's.
    own = {bundle.digest, *(member.digest for member in bundle.members), *bundle.outside_digests.values()}
    return sorted(
        mention.digest
        for mention in mentions
        if (mention.of_a_bundle or mention.product == bundle.product)
        and not any(digest.startswith(mention.digest) for digest in own)
        and mention.digest not in (bundle.spec.eval_dataset or "")
    )


CaseOutcome = Literal["passed", "failed", "errors", "skipped", "unasserted", "unstamped", "missing"]
_WORST_FIRST: tuple[CaseOutcome, ...] = ("failed", "errors", "skipped", "unasserted", "unstamped", "passed")


class Row(NamedTuple):
    outcome: CaseOutcome
    # This is the id of the row's case, or None if the file does not say what the case is.
    case: str | None
    mentions: frozenset[Mention]
    metrics: Mapping[str, float] = {}
    # This is what was under test. A run may compare the bundle with something else.
    subject: Hashable = None
    # Two rows without an id are still one case if they have the same place in the run.
    place: Hashable = None


class Case(Value):
    """A case of a run. It passed only if all its rows did, and each metric is the mean of its rows' values."""

    # This is the same in the runs of two bundles. It is the user's text, so escape it where it is shown.
    id: str
    passed: bool
    metrics: Mapping[str, float]


class Run(Value):
    format: str
    rows: Sequence[Row]
    # These are about the run as a whole.
    mentions: frozenset[Mention]
    # This counts the cases that the file reports, but has no row for.
    missing: int
    # This is the file without its secrets.
    stored: bytes
    masked: int


class Tally(Value):
    counts: Counter[CaseOutcome]
    # The missing cases are not among these, since the file does not say which they are.
    cases: Sequence[Case]
    stamped: bool
    # These count rows about something other than the bundle, and rows of a case that is already counted.
    ignored: int
    repeated: int
    # No case has these metrics, since some row has a value of them that is not a finite number.
    unusable_metrics: Sequence[str]

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def passed(self) -> int:
        return self.counts["passed"]

    @cached_property
    def all_metrics(self) -> dict[str, MetricSummary]:
        values = _values_by_name(case.metrics for case in self.cases)
        return {name: MetricSummary(mean(each), len(each)) for name, each in values.items()}

    @property
    def metrics(self) -> dict[str, MetricSummary]:
        """Returns the metrics to sign. If there are too many, these are the ones that most cases have."""
        return dict(sorted(sorted(self.all_metrics.items(), key=lambda item: -item[1].cases)[:MAX_METRICS]))


def tally(run: Run, bundle: Bundle, path: str, *, allow_unstamped: bool) -> Tally:
    """Counts a run's cases by outcome. Raises if the run names another bundle, or none where a stamp is needed."""
    if not run.rows:
        raise InvalidInput("the run has no cases", path=path, hint="Check the eval's filters, and run it again.")
    if others := _other_bundles(run.mentions.union(*{row.mentions for row in run.rows}), bundle):
        raise InvalidInput(
            f"the result names the bundle {others[0]}, and this one is {bundle.digest}",
            path=path,
            hint="Evaluate this bundle in a run of its own, or attest the bundle that the result names.",
        )
    subjects = {row.subject for row in run.rows if _names_bundle(row.mentions, bundle)}
    rows = [row for row in run.rows if row.subject in subjects or not subjects]
    everywhere = _names_bundle(run.mentions, bundle)
    if not (subjects or everywhere or allow_unstamped):
        raise InvalidInput(
            "the result does not say which bundle was evaluated",
            path=path,
            hint=f"Use the provider from `catalogctl export promptfoo`, or record {STAMP_KEY}={bundle.digest} as a "
            "promptfoo tag, a JUnit property or Inspect's metadata. With --unstamped you vouch for it yourself.",
        )
    # A case that breaks early may never get its stamp, so leaving such rows out would raise the score.
    bare = any(row.outcome == "passed" and not _names_bundle(row.mentions, bundle) for row in rows)
    if not (everywhere or allow_unstamped):
        rows = [row if _names_bundle(row.mentions, bundle) else _without_credit(row) for row in rows]
    stamped = everywhere or (bool(subjects) and not (allow_unstamped and bare))
    by_case = _by_case(rows, bundle)
    outcomes = {case: _worst(row.outcome for row in its) for case, its in by_case.items()}
    # Leaving out only the bad values would flatter the mean: an infinite latency is the one that matters.
    unusable = {name for row in rows for name, value in row.metrics.items() if not math.isfinite(value)}
    cases = [Case(case, outcomes[case] == "passed", _means(its, unusable)) for case, its in by_case.items()]
    counts = Counter(outcomes.values())
    counts["missing"] = run.missing
    return Tally(counts, cases, stamped, len(run.rows) - len(rows), len(rows) - len(cases), sorted(unusable))


def is_stamped_for(run: Run, bundle: Bundle) -> bool:
    return _names_bundle(run.mentions, bundle) or any(_names_bundle(row.mentions, bundle) for row in run.rows)


def is_only_about(run: Run, bundles: Sequence[Bundle]) -> bool:
    """Returns whether no case is stamped for a bundle other than these."""
    stamps = {row.mentions for row in run.rows}
    return not any(all(_other_bundles(mentions, bundle) for bundle in bundles) for mentions in stamps)


def has_a_stamp(run: Run) -> bool:
    return bool(run.mentions) or any(row.mentions for row in run.rows)


def own_cases(run: Run, bundle: Bundle) -> Run:
    """Returns the part of a run that counts for a bundle, if the run is stamped for other bundles too.

    A case with no stamp is nobody's pass. If it did not pass, it counts against every bundle, since it may have broken
    before it got its stamp.
    """
    others = {mentions for mentions in {row.mentions for row in run.rows} if _other_bundles(mentions, bundle)}
    if not others:
        return run

    def counts(row: Row) -> bool:
        return _names_bundle(row.mentions, bundle) or (row.mentions not in others and row.outcome != "passed")

    return replace(run, rows=list(filter(counts, run.rows)))


def _without_credit(row: Row) -> Row:
    """Nothing shows that a row without the stamp is about the bundle, so it may only count against it."""
    return row._replace(outcome="unstamped" if row.outcome == "passed" else row.outcome, metrics={})


def _by_case(rows: Sequence[Row], bundle: Bundle) -> dict[str, list[Row]]:
    by_case: dict[str, list[Row]] = {}
    unnamed: dict[Hashable, int] = {}
    # A test's name may hold the digest that it was run with, whole or cut short.
    own_digest = re.compile(f"(?:sha256:)?{hex_of(bundle.digest)[:7]}[0-9a-f]*")
    for row in rows:
        if row.case is None:
            number = unnamed.setdefault(object() if row.place is None else row.place, len(unnamed) + 1)
            # The digest keeps such a case from being taken for one in another bundle's run.
            case = f"{_UNNAMED}{number} of {short(bundle.digest)}"
        elif row.case.startswith(_UNNAMED) and row.case.isprintable():
            # Such an id comes back when a bundle's stored share of a run is read.
            case = row.case
        else:
            # JSON can hold half of a surrogate pair, which no terminal or file takes.
            case = own_digest.sub("BUNDLE", row.case).encode(errors="backslashreplace").decode()
        by_case.setdefault(case, []).append(row)
    return by_case


def _worst(outcomes: Iterable[CaseOutcome]) -> CaseOutcome:
    return min(outcomes, key=_WORST_FIRST.index)


def _means(rows: Sequence[Row], unusable: set[str]) -> dict[str, float]:
    values = _values_by_name(row.metrics for row in rows)
    return {name: each[0] if len(each) == 1 else mean(each) for name, each in values.items() if name not in unusable}


def _values_by_name(metrics: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for each in metrics:
        for name, value in each.items():
            values.setdefault(name, []).append(value)
    return dict(sorted(values.items()))
