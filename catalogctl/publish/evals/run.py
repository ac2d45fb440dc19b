"""A run in any format, and the count of its cases for one bundle."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput
from catalogctl.model.value import Value
from catalogctl.publish.evals.stamps import STAMP_KEY, Mention, Stamps

Outcome = Literal["passed", "failed", "errors", "skipped", "unasserted", "unstamped", "missing"]


class Row(NamedTuple):
    outcome: Outcome
    # Equal for two rows of one case. None if the format cannot tell.
    case: Hashable | None
    # What was under test. A run may compare the bundle with something else.
    subject: Hashable
    mentions: frozenset[Mention]


class Run(Value):
    format: str
    rows: Sequence[Row]
    # About the run as a whole.
    mentions: frozenset[Mention]
    # Cases that the file tells of, and has no row for.
    missing: int
    # The file without its secrets.
    stored: bytes
    media_type: str
    masked: int


class Tally(Value):
    counts: Counter[Outcome]
    stamped: bool
    # Rows about something other than the bundle, and passes of a case that is already counted.
    ignored: int
    repeated: int

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def passed(self) -> int:
        return self.counts["passed"]


def tally(run: Run, bundle: Bundle, path: str, *, allow_unstamped: bool) -> Tally:
    if not run.rows:
        raise InvalidInput("the run has no cases", path=path, hint="Check the eval's filters, and run it again.")
    stamps = Stamps(bundle)
    if others := stamps.other_bundles(run.mentions.union(*{row.mentions for row in run.rows})):
        raise InvalidInput(
            f"the result names the bundle {others[0]}, and this one is {bundle.digest}",
            path=path,
            hint="Evaluate this bundle in a run of its own, or attest the bundle that the result names.",
        )
    subjects = {row.subject for row in run.rows if stamps.names_it(row.mentions)}
    rows = [row for row in run.rows if row.subject in subjects or not subjects]
    everywhere = stamps.names_it(run.mentions)
    if not (subjects or everywhere or allow_unstamped):
        raise InvalidInput(
            "the result does not say which bundle was evaluated",
            path=path,
            hint=f"Use the provider from `catalogctl export promptfoo`, or record {STAMP_KEY}={bundle.digest} as a "
            "promptfoo tag or a JUnit property. With --unstamped you vouch for it yourself.",
        )
    # A case that breaks early may never get its stamp, so leaving such rows out would raise the score.
    bare = {i for i, row in enumerate(rows) if row.outcome == "passed" and not stamps.names_it(row.mentions)}
    if not (everywhere or allow_unstamped):
        rows = [row._replace(outcome="unstamped") if i in bare else row for i, row in enumerate(rows)]
    stamped = everywhere or (bool(subjects) and not (allow_unstamped and bare))
    counts = _count(rows)
    repeated = len(rows) - counts.total()
    counts["missing"] = run.missing
    return Tally(counts, stamped, len(run.rows) - len(rows), repeated)


def _count(rows: Sequence[Row]) -> Counter[Outcome]:
    """A case passes once at most, and only if each of its rows does."""
    against = [row for row in rows if row.outcome != "passed"]
    passes = [row.case for row in rows if row.outcome == "passed"]
    counts = Counter(row.outcome for row in against)
    counts["passed"] = passes.count(None) + len(set(passes) - {None, *(row.case for row in against)})
    return counts
