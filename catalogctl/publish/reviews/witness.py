"""Signs who wrote and who approved each change that is in a bundle, and not yet in what a label serves."""

from functools import partial

from catalogctl.fetch.find_evidence import discover
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, Untrusted, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.statement import ReviewPredicate, WitnessedChange
from catalogctl.model.value import Value, replace
from catalogctl.publish.attach_statement import attach_one, signed_attachments, signer_in_role
from catalogctl.publish.reviews.branch_history import REVIEWED_KINDS, BranchHistory
from catalogctl.publish.reviews.branch_requests import BranchRequests
from catalogctl.publish.reviews.bundle_steps import BundleStep, StepFinder
from catalogctl.publish.reviews.forge import Forge
from catalogctl.signing.signer import Signer
from catalogctl.verify.bundles import signatures_of
from catalogctl.verify.gate_statements import predicate_here
from catalogctl.verify.policy import Policy
from catalogctl.verify.signatures import Evidence
from catalogctl.verify.witnessed_reviews import REVIEW_WITNESS, ReviewRules


class WitnessedBundle(Value):
    review: ReviewPredicate
    # This is None if nothing was signed, and no earlier statement says the same.
    statement_digest: str | None
    changed: bool


def labels_with_reviews(policy: Policy, product: str) -> list[str]:
    gates = {label: policy.gates(product, label) for label in policy.labels}
    return [label for label, each in gates.items() if each.approvals or each.tool_review]


def _is_as_strict(policy: Policy, other: str, other_label: str, product: str, label: str) -> bool:
    """Returns whether the approvals that another product's label asks for would also do for this product's label."""
    theirs, ours = policy.gates(other, other_label), policy.gates(product, label)
    roles = filter(None, (*ours.approvals, ours.tool_review, REVIEW_WITNESS))
    return (
        all(theirs.approvals.get(role, 0) >= count for role, count in ours.approvals.items())
        and ours.tool_review in (None, theirs.tool_review)
        and (ours.allow_rewording or not theirs.allow_rewording)
        and all(policy.members(other, role) <= policy.members(product, role) for role in roles)
    )


class Witness:
    """Witnesses the bundles of one checkout. Only a dry run may have no signer."""

    def __init__(
        self, reader: Reader, signer: Signer | None, rules: ReviewRules, forge: Forge, history: BranchHistory
    ) -> None:
        self._reader = reader
        self._signer = signer
        self._rules = rules
        self._history = history
        self._requests = BranchRequests(forge, history)
        self._digests: dict[tuple[str, str], set[str]] = {}
        # This also shows that the checkout's earlier commits are those of the default branch.
        branch, request = forge.default_branch, self._requests.request_of(history.head)
        if request is None:
            raise CatalogError(
                f"the checkout's commit {history.head[:12]} is not the merge of a pull request into {branch}",
                place=rules.url,
                hint="Run this on the commit that the forge made when it merged one, with nothing added to it. "
                "A rebase or a fast-forward may not do: merge or squash.",
            )
        self.request = request

    def attest(self, id: str, bundle: Bundle, label: str, *, dry_run: bool) -> WitnessedBundle:
        """Signs a review for a label. `bundle` has been verified, and is what the checkout builds as `id`."""
        reader, policy, product = self._reader, self._reader.policy, bundle.product
        witness = signer_in_role(policy, self._signer, product, REVIEW_WITNESS)
        finder = StepFinder(self._history, self._requests.last_of, partial(self._is_served, product, label))
        steps, since = finder.steps(id)
        review = ReviewPredicate(
            domain=policy.domain,
            product=product,
            time=reader.clock(),
            label=label,
            bundle=bundle.digest,
            repository=self._rules.url,
            commit=self._history.head,
            changes=tuple(self._witnessed(bundle, step) for step in steps),
            since=since,
        )

        def says_the_same(item: Evidence) -> bool:
            said = predicate_here(policy, product, item, ReviewPredicate, bundle.digest)
            if said is None or item.rejection(policy, product, REVIEW_WITNESS):
                return False
            is_same_place = (said.label, said.repository) == (label, review.repository)
            return is_same_place and (said.changes == review.changes or not review.changes)

        found = discover(reader.product(product), [bundle.digest], lambda found: any(map(says_the_same, found)))
        if any(item.signer.aliases & witness.aliases for item in signatures_of(bundle.digest, found)):
            hint = f"Give the role {REVIEW_WITNESS} to an identity that neither publishes nor moves labels."
            raise Untrusted(f"{witness} published this bundle, so it cannot witness it", place=policy.origin, hint=hint)
        if earlier := next(filter(says_the_same, found), None):
            return WitnessedBundle(review, earlier.statement.digest, changed=False)
        if dry_run or self._signer is None:
            return WitnessedBundle(review, None, changed=True)
        # A later bundle with the same toolset or settings finds the review there.
        changed = {digest for change in review.changes for digest in change.members}
        members = {member.digest: member.artifact.descriptor for member in bundle.members if member.digest in changed}
        attachments = signed_attachments(
            self._signer, [bundle.artifact.descriptor, *members.values()], review.type, review
        )
        # The bundle comes last, so that a run that was stopped is not taken for a finished one.
        if attachments[1:]:
            attach_one(reader, product, attachments[1:], "review")
        return WitnessedBundle(review, attach_one(reader, product, attachments[:1], "review"), changed=True)

    def _is_served(self, product: str, label: str, bundle: Bundle) -> bool:
        """Returns whether a bundle is served, and has passed gates that are no weaker than the product's."""
        policy = self._reader.policy
        labels = [CANARY, PRODUCTION] if label == CANARY and PRODUCTION in policy.labels else [label]
        if bundle.product == product:
            return any(bundle.digest in self._served(product, name) for name in labels)
        try:
            strict = (name for name in labels if _is_as_strict(policy, bundle.product, name, product, label))
            return any(bundle.digest in self._served(bundle.product, name) for name in strict)
        except VerificationError:
            # Another product's label that fails vouches for nothing, and stops nothing.
            return False

    def _served(self, product: str, label: str) -> set[str]:
        """Returns the bundles that have passed the label's gates and are served. A break-glass has not passed them."""
        if (product, label) not in self._digests:
            verdicts = (scope.served for scope in self._reader.product(product).view(label).scopes.values())
            passed = (each for each in verdicts if each and each.ok and not each.expires)
            self._digests[product, label] = {each.bundle.digest for each in passed}
        return self._digests[product, label]

    def _witnessed(self, bundle: Bundle, step: BundleStep) -> WitnessedChange:
        kinds = step.kinds.intersection(REVIEWED_KINDS)
        members = {member.digest for member in bundle.members if member.kind in kinds}
        return replace(self._change(step.commit), members=tuple(sorted(members)))

    def _change(self, commit: str) -> WitnessedChange:
        request = self._requests.request_of(commit)
        if request is None:
            return WitnessedChange(commit, emails=tuple(sorted(self._history.emails_of(commit))))
        people = self._requests.people(request)
        if not people.emails:
            message = f"the forge lists no commit of pull request {request.number}, so its writers are not known"
            raise CatalogError(message, place=self._rules.url, hint="Run this again, or revert that request.")
        return WitnessedChange(
            commit=request.merge_commit,
            number=request.number,
            writers=tuple(sorted(people.writers)),
            approvers=tuple(sorted(people.approvers)),
            emails=tuple(sorted(people.emails)),
        )
