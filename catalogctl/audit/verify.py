"""Verifies what is published, and lists every check, for `catalogctl verify` and `catalogctl list`."""

from collections.abc import Iterable, Sequence
from functools import partial

from catalogctl.audit.past_policies import PastPolicies
from catalogctl.fetch.find_bundles import BundlePart, part_instead
from catalogctl.fetch.find_evidence import judge_bundle, judge_candidate
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, NotFound, Rewound, VerificationError, WrongName
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Change, Record
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.value import Value, cached_property, field, replace
from catalogctl.verify.bundles import intact, weights_match
from catalogctl.verify.chain import signed_record
from catalogctl.verify.check_result import Check, CheckName, combined_error
from catalogctl.verify.gates import PromotionFacts
from catalogctl.verify.policy import SignerIdentity
from catalogctl.verify.what_is_served import ViewOptions


class VerifyOptions(Value, kw_only=True):
    history: bool = False
    # `history` judges each move by these. With no published version, it goes by the reader's policy.
    policies: PastPolicies = field(default_factory=PastPolicies)
    min_seq: int | None = None
    # A digest reference must pass this label's gates.
    for_label: str | None = None
    # This is the digest of a folder of weights, which every bundle must name.
    weights: str | None = None


class VerifyResult(Value):
    """The checks of one scope, or of one bundle. `bundle_digest` is what was claimed; it is verified only if `ok`."""

    ref: str
    checks: tuple[Check, ...]
    bundle_digest: str | None = None
    bundle: Bundle | None = None
    # This is the label's newest record.
    record: Record | None = None

    @cached_property
    def ok(self) -> bool:
        return bool(self.checks) and all(check.ok for check in self.checks)

    @property
    def error(self) -> CatalogError | None:
        return None if self.ok else combined_error(self.checks, self.ref)

    @property
    def seq(self) -> int | None:
        return self.record.seq if self.record else None

    @property
    def record_digest(self) -> str | None:
        return self.record.digest if self.record else None


class Listing(Value):
    product: str
    # This has every scope of every label, verified.
    scopes: list[VerifyResult]
    # These are the digests of all bundles that have a tag, on a label or not. They are not verified.
    bundles: list[str]


_DEFAULTS = VerifyOptions()


def verify(
    reader: Reader, refs: Sequence[DigestRef | LabelRef], options: VerifyOptions = _DEFAULTS
) -> list[VerifyResult]:
    """Returns at least one result for each reference. A store that does not answer raises, as that proves nothing."""

    def verify_one(ref: DigestRef | LabelRef) -> list[VerifyResult]:
        try:
            if isinstance(ref, DigestRef):
                return _verify_digest(reader, ref, options)
            if results := _verify_label(reader, ref, options):
                return results
            raise reader.product(ref.product).view(ref.label).nothing_at(None)
        except NotFound as error:
            return [VerifyResult(str(ref), (Check.failed(CheckName.FOUND, error),))]

    return [result for results in reader.store.gather(partial(verify_one, ref) for ref in refs) for result in results]


def verify_all(reader: Reader, products: Iterable[str], options: VerifyOptions = _DEFAULTS) -> list[VerifyResult]:
    """Verifies every scope of every label. Finding none is an error, so that a wrong registry never passes."""
    if results := _verify_products(reader, products, options):
        return results
    raise NotFound(
        "no label holds a bundle, so there is nothing to verify",
        place=reader.store.location,
        hint="Check the registry, or run `catalogctl push --to LABEL`.",
    )


def list_published(reader: Reader, products: Iterable[str]) -> list[Listing]:
    """Returns a listing for each product that has a bundle or a scope."""

    def listing(product: str) -> Listing:
        bundles = reader.product(product).stored_bundles()
        return Listing(product, _verify_products(reader, [product], _DEFAULTS), bundles)

    listings = reader.store.gather(partial(listing, product) for product in products)
    return [each for each in listings if each.scopes or each.bundles]


def _verify_products(reader: Reader, products: Iterable[str], options: VerifyOptions) -> list[VerifyResult]:
    labels = options.policies.labels(reader.policy) if options.history else reader.policy.labels
    refs = [LabelRef(product, label) for product in products for label in labels]
    found = reader.store.gather(partial(_verify_label, reader, ref, options) for ref in refs)
    return [result for results in found for result in results]


def _served_now(reader: Reader, bundle: Bundle, label: str) -> list[Bundle]:
    """Returns what a promotion could replace, if `toolReview` would look there for an approval that is removed."""
    if not (bundle.toolset.tools and reader.policy.gates(bundle.product, label).tool_review):
        return []
    label = PRODUCTION if label == CANARY and PRODUCTION in reader.policy.labels else label
    try:
        scopes = reader.product(bundle.product).view(label).scopes.values()
    except VerificationError as error:
        reader.warn(f"The bundle was not compared with what {label} serves. {error}")
        return []
    # A promotion also compares with a bundle that fails its checks, such as one that is revoked.
    served = (scope.served.facts.bundle for scope in scopes if scope.served and scope.served.facts)
    return list({each.digest: each for each in served}.values())


def _with_eval_checks(reader: Reader, facts: PromotionFacts, checks: list[Check]) -> list[Check]:
    """Adds what `promote` would ask of the runs for all of the label's scopes, unless the label has the bundle."""
    from catalogctl.release.eval_checks import EvalJudge, eval_gates  # A plain `verify` starts sooner without it.

    if not eval_gates(reader.policy, facts):
        return checks
    product = reader.product(facts.bundle.product)
    label = PRODUCTION if facts.label == CANARY and PRODUCTION in reader.policy.labels else facts.label
    try:
        view = product.view(label)
    except VerificationError as error:
        reader.warn(f"The bundle was not compared with what {label} serves. {error}")
        return EvalJudge(product).judge(facts, checks, None, ())[1]
    if any(scope.is_served_for_good(facts.bundle.digest) for scope in view.scopes.values()):
        return checks
    return EvalJudge(product).judge(facts, checks, view.record, view.state.live_scopes)[1]


def _verify_digest(reader: Reader, ref: DigestRef, options: VerifyOptions) -> list[VerifyResult]:
    try:
        try:
            return [_verify_bundle(reader, ref, options)]
        except (NotFound, WrongName) as error:
            return _verify_part(reader, part_instead(reader.product(ref.product), ref.digest, error), options)
    except VerificationError as error:
        return [VerifyResult(str(ref), (Check.failed(CheckName.CONTENT, error),))]


def _verify_bundle(reader: Reader, ref: DigestRef, options: VerifyOptions) -> VerifyResult:
    product = reader.product(ref.product)
    digest = product.published(ref.digest)
    if options.for_label:
        bundle = product.bundle(digest)
        nobody = SignerIdentity()
        replaced = _served_now(reader, bundle, options.for_label)
        facts, checks = judge_candidate(
            reader, bundle, options.for_label, Change(digest), nobody, reader.clock(), replaced
        )
        checks = _with_eval_checks(reader, facts, checks)
    else:
        bundle, checks = judge_bundle(product, digest)
    checks = [intact(bundle), *checks, *_weights(bundle, options)]
    return VerifyResult(str(DigestRef(ref.product, digest)), tuple(checks), digest, bundle)


def _verify_part(reader: Reader, part: BundlePart, options: VerifyOptions) -> list[VerifyResult]:
    """Returns the bundles with this part that pass, or else all of them. Anyone can push a bundle that fails."""
    found = Check(CheckName.FOUND, f"the bundle has the {part.what} {short(part.digest)}")

    def verify_holder(bundle: Bundle) -> VerifyResult:
        ref = DigestRef(bundle.product, bundle.digest)
        try:
            result = _verify_bundle(reader, ref, options)
        except VerificationError as error:
            result = VerifyResult(str(ref), (Check.failed(CheckName.CONTENT, error),))
        return replace(result, checks=(found, *result.checks))

    results = reader.store.gather(partial(verify_holder, bundle) for bundle in part.bundles)
    passing = [result for result in results if result.ok]
    if passing and (failing := [result.ref for result in results if not result.ok]):
        reader.warn(f"The {part.what} is also in bundles that fail verification: {some_of(failing, 4)}.")
    return passing or results


def _verify_history_alone(reader: Reader, ref: LabelRef, options: VerifyOptions) -> list[VerifyResult]:
    """Verifies a chain that serves nothing: `owners`, or a label that only an earlier version of the policy had."""
    whole = LabelRef(ref.product, ref.label)
    try:
        record = options.policies.head(reader, whole)
    except VerificationError as error:
        return [VerifyResult(str(ref), (Check.failed(CheckName.RECORD, error),))]
    return [VerifyResult(str(whole), _history(reader, whole, options), record=record)] if record else []


def _verify_label(reader: Reader, ref: LabelRef, options: VerifyOptions) -> list[VerifyResult]:
    if ref.label not in reader.policy.labels and ref.label in options.policies.labels(reader.policy):
        return _verify_history_alone(reader, ref, options)
    product = reader.product(ref.product)
    try:
        view = product.view(ref.label, ViewOptions(scopes=[ref.scope] if ref.scope else None))
        _check_min_seq(ref, view.record, options.min_seq)
    except VerificationError as error:
        return [VerifyResult(str(ref), (Check.failed(CheckName.RECORD, error),))]
    if ref.scope and not view.scopes[ref.scope].served:
        raise view.nothing_at(ref.scope)
    if (record := view.record) is None:
        return []
    head = product.head(ref.label)
    if head.settled and not head.hinted:
        reader.warn(f"The tag {view.ref} is not at the newest record, so other tools see an older one or none.")
    signer = product.run(signed_record, ref.label, record).signer
    of_label = [Check(CheckName.RECORD, f"{record} is signed by {signer} and follows the one before")]
    if options.history:
        of_label += _history(reader, view.ref, options)
    fresh = [view.freshness.check(view.now)] if view.freshness else []
    results = []
    for scope in view.scopes.values():
        # Readers get past an expired break-glass, and it is still something that a person must mend.
        verdict = scope.declared if scope.cause == "break-glass-ended" else scope.served
        if verdict and (ref.scope or scope.has_own_entry or scope.cause == "held"):
            bundle = verdict.facts.bundle if verdict.facts else None
            checks = (*of_label, *verdict.checks, *fresh, *_weights(bundle, options))
            results.append(VerifyResult(str(scope.ref), checks, verdict.entry.bundle, bundle, record))
    if not results and options.history:
        # A label with no live scope still has a history to answer for.
        return [VerifyResult(str(ref), tuple(of_label), record=record)]
    return results


def _check_min_seq(ref: LabelRef, record: Record | None, min_seq: int | None) -> None:
    if min_seq and (record.seq < min_seq if record else ref.scope):
        found = f"its newest record is {record.seq}" if record else "it has no record"
        raise Rewound(f"{found}, below the {min_seq} asked for", hint="Newer moves are hidden, or not copied yet.")


def _history(reader: Reader, ref: LabelRef, options: VerifyOptions) -> tuple[Check, ...]:
    from catalogctl.audit.history import judge_history  # A plain `verify` starts sooner without it.

    history = judge_history(reader, ref, options.policies)
    for warning in history.warnings:
        reader.warn(warning)
    return history.checks


def _weights(bundle: Bundle | None, options: VerifyOptions) -> list[Check]:
    return [weights_match(bundle, options.weights)] if bundle and options.weights else []
