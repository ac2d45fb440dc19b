"""Reads an eval run from a scores file, which any harness can write.

schemas/scores.schema.json is generated from the two classes here, and a file is checked against it.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import Document, shown
from catalogctl.model.schema_validation import key_name, schema_problems
from catalogctl.model.value import replace
from catalogctl.publish.evals.case_fields import MAX_METRIC_NAME_LENGTH, as_number, is_metric_name, numbers_among
from catalogctl.publish.evals.count_cases import Case, Row, Run, mentions_in
from catalogctl.publish.evals.json_results import compact_json, list_at, map_at, masked_json

_Notes = Annotated[
    dict[str, Any], Meta(description="Put anything else here, as an object. It is stored, and not read.")
]


class ScoredCase(Struct, forbid_unknown_fields=True):
    id: Annotated[
        Annotated[str, Meta(min_length=1)] | int,
        Meta(description="Give the case an id that no other has, and that is the same in every bundle's run."),
    ]
    passed: bool
    metrics: dict[str, float] | UnsetType = UNSET
    metadata: _Notes | UnsetType = UNSET


class ScoresFile(Struct, forbid_unknown_fields=True):
    """The scores of an eval, for `catalogctl attest --eval`."""

    bundle_digest: Annotated[
        str,
        Meta(
            pattern="^sha256:[0-9a-f]{64}$",
            description="Write the whole digest of the evaluated bundle, which `catalogctl digest` prints.",
        ),
    ]
    cases: list[ScoredCase]
    metadata: _Notes | UnsetType = UNSET
    schema: str | UnsetType = field(default=UNSET, name="$schema")


def is_scores_file(document: dict[str, Any]) -> bool:
    return "cases" in document


def read_scores(document: dict[str, Any], data: bytes, path: str) -> Run:
    masked, count = masked_json(document, path, ["metrics"])
    _check_metrics(document, path)
    try:
        problems = schema_problems("scores", Document(document, path))
    except UnicodeEncodeError:
        cause = "the file has half of a surrogate pair, such as \\ud800"
        raise InvalidInput(cause, path=path, hint="Write whole characters. The text may have been cut short.") from None
    if problems:
        # The parser keeps no lines, and the message has the key's path.
        raise InvalidInput(problems[0].message, path=path, hint=problems[0].hint)
    rows = [
        Row("passed" if case["passed"] else "failed", _id(case), frozenset(), numbers_among(map_at(case, "metrics")))
        for case in masked["cases"]
    ]
    _check_ids(rows, path)
    mentions = frozenset(mentions_in(document["bundle_digest"], of_a_bundle=True))
    return Run("scores", rows, mentions, 0, compact_json(masked) if count else data, count)


def as_scores_file(run: Run, bundle: Bundle, cases: Sequence[Case]) -> Run:
    """Returns the run with only these cases in what is stored. The digest tells two runs with equal scores apart."""
    document = {
        "bundle_digest": bundle.digest,
        "cases": [{"id": case.id, "passed": case.passed, "metrics": dict(case.metrics)} for case in cases],
        "metadata": {"taken_from": {"format": run.format, "digest": digest_of(run.stored)}},
    }
    return replace(run, format="scores", stored=compact_json(document))


def _check_metrics(document: dict[str, Any], path: str) -> None:
    """A schema cannot speak of NaN, which is not JSON, though Python writes it."""
    for index, case in enumerate(list_at(document, "cases")):
        for name, value in map_at(case, "metrics").items():
            if not is_metric_name(name):
                cause = f"a metric's name in cases[{index}] is not 1 to {MAX_METRIC_NAME_LENGTH} printable characters"
                raise InvalidInput(cause, path=path, hint="Rename it.")
            if value is None or not math.isfinite(as_number(value) or 0):
                cause = f"{key_name(('cases', index, 'metrics', name))} is not a finite number"
                raise InvalidInput(cause, path=path, hint="Leave the metric out of a case that has no value for it.")


def _check_ids(rows: list[Row], path: str) -> None:
    first: dict[str | None, int] = {}
    for index, row in enumerate(rows):
        if (earlier := first.setdefault(row.case, index)) != index:
            raise InvalidInput(
                f"cases[{earlier}] and cases[{index}] have the same id, {shown(row.case)}",
                path=path,
                hint="Give each case its own id, and write the repeats of a case as one.",
            )


def _id(case: dict[str, Any]) -> str:
    # JSON Schema takes 7.0 for an integer, and data frames write it so.
    return case["id"] if isinstance(case["id"], str) else str(int(case["id"]))
