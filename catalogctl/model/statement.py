"""Builds and parses in-toto statements, which are what is signed, and defines the predicate of each kind."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec

from catalogctl.model.canary_signals import CanaryLimits, CanaryVerdict
from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import Digest, digest_of, hex_of, short
from catalogctl.model.errors import NewerFormat
from catalogctl.model.times import Instant
from catalogctl.model.value import Stored, Value, decode

SIGNATURE = "https://sigstore.dev/cosign/sign/v1"
PROVENANCE = "https://slsa.dev/provenance/v1"
_OWN_PREFIX = "https://corp.example/attestations/"
BUNDLE_ATTESTATION = f"{_OWN_PREFIX}catalog-bundle/v1"

Count = Annotated[int, msgspec.Meta(ge=0)]


class Predicate(Stored):
    type: ClassVar[str]

    domain: str
    product: str


class RecordPredicate(Predicate):
    type = f"{_OWN_PREFIX}catalog-label/v1"

    label: str
    seq: int


class EvalPredicate(Predicate):
    type = f"{_OWN_PREFIX}catalog-eval/v1"

    time: Instant
    format: str
    # Skipped cases, errors and cases that assert nothing are in `total`, and never in `passed`.
    total: Count
    passed: Count
    result: Digest
    # Whether the result itself named the bundle, or the evaluator only says so.
    stamped: bool
    dataset: str | None = None

    @property
    def score(self) -> float:
        return self.passed / self.total if 0 < self.passed <= self.total else 0.0


class MetricSummary(Stored):
    """A metric's mean, over the cases that have it."""

    mean: float
    cases: Count


class MetricsPredicate(Predicate):
    """Gives the metrics of the run whose statement names the same `result`. Readers of release 0.1 ignore it."""

    type = f"{_OWN_PREFIX}catalog-eval-metrics/v1"

    result: Digest
    metrics: dict[str, MetricSummary]


class ApprovalPredicate(Predicate):
    type = f"{_OWN_PREFIX}catalog-approval/v1"

    time: Instant
    label: str
    role: str
    bundle: Digest
    toolset: Digest
    reason: str | None = None


class WitnessedChange(Stored):
    """A pull request, or a commit that came by none, which changed a bundle on the default branch."""

    commit: str
    # The request's number. A commit without one has no approvers.
    number: int | None = None
    # These are logins in lower case. An approver may be a writer too, and then no gate counts the approval.
    writers: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    # The addresses of the commits' authors, committers and co-authors, for a policy that knows more than the forge.
    emails: tuple[str, ...] = ()
    # The digests of the bundle's toolset and serving configs, of those that this change had a part in.
    members: tuple[Digest, ...] = ()

    def __str__(self) -> str:
        return f"pull request {self.number}" if self.number else f"commit {self.commit[:12]}"

    @property
    def summary(self) -> str:
        writers = ", ".join(self.writers or self.emails)
        return f"{self}, written by {writers}, approved by {', '.join(self.approvers) or 'nobody'}"


class ReviewPredicate(Predicate):
    """Says who wrote and who approved each change between a bundle that the label served and this one."""

    type = f"{_OWN_PREFIX}catalog-review/v1"

    time: Instant
    label: str
    bundle: Digest
    # The repository's URL, in lower case, and the merge commit that builds the bundle.
    repository: str
    commit: str
    # Newest first. They go back to the served bundle `since`, or without one to the first commit.
    changes: tuple[WitnessedChange, ...]
    since: Digest | None = None


RolloutStage = Literal["began", "passed", "aborted"]


class SignedConditions(Stored):
    """What a run of a rollout held its waves to."""

    # A command's text may hold a secret, so only its digest is signed.
    check_digests: tuple[str, ...] = ()
    min_delta: float | None = None
    min_pairs: int | None = None
    # This is None if no workers were named, so that no canary was watched.
    limits: CanaryLimits | None = None


class RolloutPredicate(Predicate):
    """Says that a wave of a rollout began, passed or was aborted with the record that is its subject."""

    type = f"{_OWN_PREFIX}catalog-rollout/v1"

    wave: int
    stage: RolloutStage
    scopes: tuple[str, ...]
    # These say whether the rollout was given check commands, and a quality floor.
    checks: bool = False
    floor: bool = False
    # Release 0.1 did not say which they were.
    conditions: SignedConditions | None = None
    # If workers watched the wave's canaries, this is how each compared with what it would replace.
    canaries: tuple[CanaryVerdict, ...] = ()


class PolicyPredicate(Predicate):
    """An admin's signature of a version of the policy. A release that cannot read the version can still read this."""

    type = f"{_OWN_PREFIX}catalog-policy/v1"

    version: int
    previous: Digest | None = None
    # The newest records and the revocations that the admin had seen. The version does not count without them.
    seen: tuple[Digest, ...] = ()
    reason: str | None = None


P = TypeVar("P", bound=Predicate)


class PublicKey(Value):
    """SubjectPublicKeyInfo in its one normal encoding, so that equal keys are equal values."""

    der: bytes

    def __str__(self) -> str:
        return f"the key {short(digest_of(self.der))}"


class Identity(Value):
    """A keyless signer, as its certificate names it."""

    name: str
    issuer: str

    def __str__(self) -> str:
        return f"{self.name} (from {self.issuer})"


Principal = PublicKey | Identity


class _SignaturePredicate(msgspec.Struct):
    authors: tuple[str, ...] = ()


class Provenance(Value):
    """When a bundle was pushed, and from which commit."""

    time: datetime
    commit: str | None
    # Whether the catalog had changes that are not in that commit.
    is_dirty: bool = False
    # By digest, the tenants of each bundle whose file was only for those.
    tenants: Mapping[str, tuple[str, ...]] = {}


class _Subject(Stored):
    digest: dict[str, str]
    name: str | None = None
    annotations: dict[str, Any] | None = None


class _Payload(Stored, kw_only=True):
    type: Literal["https://in-toto.io/Statement/v1", "https://in-toto.io/Statement/v0.1"] = msgspec.field(name="_type")
    subject: tuple[_Subject, ...]
    predicate_type: str
    predicate: msgspec.Raw = msgspec.Raw(b"{}")


class Statement(Value):
    # This is the digest of the signed bytes, which stays the same if someone wraps them in another manifest.
    digest: str
    predicate_type: str
    subjects: frozenset[str]
    _predicate: bytes

    @classmethod
    def read(cls, payload: bytes) -> "Statement":
        parsed = decode(payload, _Payload, "a signed statement")
        subjects = frozenset(f"sha256:{item.digest['sha256']}" for item in parsed.subject if "sha256" in item.digest)
        return cls(digest_of(payload), parsed.predicate_type, subjects, bytes(parsed.predicate))

    def about(self, subject: str, predicate_type: str) -> bool:
        return self.predicate_type == predicate_type and subject in self.subjects

    def predicate(self, shape: type[P], subject: str) -> P | None:
        """Returns the predicate if this is that kind of statement about `subject`, and else None."""
        return decode(self._predicate, shape, "a signed predicate") if self.about(subject, shape.type) else None

    @property
    def authors(self) -> tuple[str, ...]:
        """Returns the operators whose edits a signed bundle contains, by their names in the policy."""
        try:
            return msgspec.json.decode(self._predicate, type=_SignaturePredicate).authors
        except msgspec.MsgspecError:
            return ()

    @property
    def provenance(self) -> Provenance | None:
        """Returns what `push` says in its provenance, or None for any other statement."""
        try:
            said = msgspec.json.decode(self._predicate)
            time = msgspec.convert(said["runDetails"]["metadata"]["finishedOn"], Instant)
            commits = [each["digest"]["gitCommit"] for each in said["buildDefinition"]["resolvedDependencies"]]
            parameters = said["buildDefinition"].get("externalParameters", {})
            commit = msgspec.convert(commits[0], str) if commits else None
            tenants = msgspec.convert(parameters.get("tenants", {}), dict[str, tuple[str, ...]])
            return Provenance(time, commit, bool(parameters.get("dirty")), tenants)
        except (msgspec.MsgspecError, LookupError, TypeError, AttributeError):
            return None

    def refuse_newer_version_of(self, predicate_type: str) -> None:
        if self.predicate_type != predicate_type and self.predicate_type.startswith(predicate_type.removesuffix("1")):
            raise NewerFormat(
                f"{self.predicate_type} is a version that this catalogctl does not read", hint="Upgrade catalogctl."
            )


def build_statement(subjects: Iterable[str], predicate_type: str, predicate: Mapping[str, Any] | Predicate) -> bytes:
    return canonical(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"sha256": hex_of(digest)}} for digest in sorted(set(subjects))],
            "predicateType": predicate_type,
            "predicate": msgspec.to_builtins(predicate),
        }
    )
