"""The gates of a label. Each says what is missing, with the command that supplies it."""

from collections.abc import Iterator
from datetime import timedelta

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import GateClosed
from catalogctl.model.names import PRODUCTION
from catalogctl.model.statement import SIGNATURE, ApprovalPredicate, EvalPredicate, P
from catalogctl.model.times import format_duration, format_instant
from catalogctl.model.value import Value
from catalogctl.verify.approvals import unfilled_slots
from catalogctl.verify.facts import Case, Check, Evidence
from catalogctl.verify.policy import BUILDER, EVALUATOR, Gates, Party, Policy

NO_EGRESS = "none"


def gate_checks(policy: Policy, case: Case) -> list[Check]:
    return [check for label in gated_labels(policy, case) for check in _Gatekeeper(policy, case, label).checks()]


def gated_labels(policy: Policy, case: Case) -> list[str]:
    """The labels whose gates apply: a canary that is past `maxPercent` must meet production's too."""
    canary = case.change.canary
    too_large = canary is not None and canary.percent > policy.gates(case.bundle.product, case.label).max_percent
    return [case.label, PRODUCTION] if too_large else [case.label]


class _Gatekeeper(Value):
    policy: Policy
    case: Case
    label: str

    def checks(self) -> Iterator[Check]:
        gates = self.policy.gates(self._product, self.label)
        if self.policy.egress is not None or gates.tool_review:
            yield self._egress()
        if gates.tool_review:
            yield self._tool_review(gates.tool_review)
        if self.case.change.expires:
            return
        if gates.min_score is not None:
            yield self._eval(gates.min_score)
        if gates.approvals:
            yield self._approvals(gates)
        if gates.signed_weights:
            yield self._signed_weights()
        if gates.after and not self.case.restored:
            yield self._after(*gates.after)
        if gates.freeze and not self.case.restored:
            yield self._freeze(gates)

    def _egress(self) -> Check:
        classes = self.policy.egress or {}
        problems = []
        for tool in self.case.bundle.toolset.tools:
            name = tool.sandbox.egress
            if name == NO_EGRESS:
                continue
            if name not in classes:
                problems.append(f"the tool {tool.name} names the egress class {name}, which the policy does not list")
            elif tool.side_effect not in classes[name]["sideEffects"]:
                problems.append(f"the egress class {name} does not allow {tool.name}'s side effect, {tool.side_effect}")
        if problems:
            return self._closed("egress", "; ".join(problems), "Correct the tool, or `egress` in the policy.")
        return self._open("egress", "the policy allows each tool's egress")

    def _tool_review(self, role: str) -> Check:
        bundle = self.case.bundle
        risky = tools_to_review(bundle)
        if not risky:
            return self._open("toolReview", "every tool only reads, with no egress")
        toolset = bundle.spec.toolset.digest
        given = [
            item
            for item, approval in self._statements(ApprovalPredicate, toolset)
            if (approval.role, approval.toolset) == (role, toolset)
        ]
        parties, ignored = self._counting(given, role, may_be_mover=True)
        if parties:
            return self._open("toolReview", f"{parties[0]} reviewed the toolset as {role}")
        names = ", ".join(risky[:5]) + (" and more" if len(risky) > 5 else "")
        missing = f"{role} has not reviewed the toolset {short(toolset)}, in which {names} can write or reach out"
        return self._closed("toolReview", missing + _aside(ignored), self._approve_command(role))

    def _eval(self, min_score: float) -> Check:
        runs = list(self._statements(EvalPredicate, self.case.bundle.digest))
        refusals = [eval_refusal(self.policy, self._product, *run) for run in runs]
        counted = [run for run, refused in zip(runs, refusals, strict=True) if not refused]
        missing = "no evaluator has attested an eval of this bundle"
        if counted:
            item, best = max(counted, key=lambda run: run[1].score)
            outcome = f"{best.passed} of {best.total} cases passed"
            if best.score > 0 and best.score >= min_score:
                return self._open("eval", f"{outcome}, attested by {item.party}")
            missing = f"in the best attested eval {outcome}, and {min_score * 100:g}% must"
        hint = f"Run `catalogctl attest {self._ref} --eval RESULT` with an evaluator's key."
        return self._closed("eval", missing + _aside([reason for reason in refusals if reason]), hint)

    def _approvals(self, gates: Gates) -> Check:
        digest = self.case.bundle.digest
        given = list(self._statements(ApprovalPredicate, digest))
        approvals: list[tuple[str, Party]] = []
        ignored: list[str] = []
        for role in gates.approvals:
            wanted = (role, self.label, digest)
            for_role = [item for item, said in given if (said.role, said.label, said.bundle) == wanted]
            parties, reasons = self._counting(for_role, role, may_be_mover=False)
            approvals += [(role, party) for party in parties]
            ignored += reasons
        unfilled = unfilled_slots(gates.approvals, approvals)
        if not unfilled:
            names = dict.fromkeys(f"{party} ({role})" for role, party in approvals)
            return self._open("approvals", f"approved by {', '.join(names)}")
        if len(approvals) > sum(gates.approvals.values()) - sum(unfilled.values()):
            ignored.append("one signer fills only one slot")
        lacking = " and ".join(f"{count} from {role}" for role, count in unfilled.items())
        hint = " ".join(map(self._approve_command, unfilled))
        return self._closed("approvals", f"approvals for {self.label} are missing: {lacking}{_aside(ignored)}", hint)

    def _signed_weights(self) -> Check:
        bundle = self.case.bundle
        if bundle.weight_digest and not (bundle.spec.weight_uri or "").endswith(f"@{bundle.weight_digest}"):
            missing = "the bundle has no weightUri whose digest is its weightDigest"
            return self._closed("signedWeights", missing, "Add `weightUri: REPOSITORY@DIGEST` and push again.")
        unsigned = [
            f"the {what} {digest}"
            for what, digest in bundle.outside_digests.items()
            if not any(
                item.statement.about(digest, SIGNATURE) and not item.refusal(self.policy, self._product, BUILDER)
                for item in self.case.evidence
            )
        ]
        if unsigned:
            hint = "Run `cosign sign` on each with a builder's key."
            return self._closed("signedWeights", f"no builder has signed {' or '.join(unsigned)}", hint)
        signed = ", ".join(bundle.outside_digests)
        return self._open("signedWeights", f"a builder signed the {signed}" if signed else "the model is hosted")

    def _after(self, label: str, soak: timedelta) -> Check:
        digest = self.case.bundle.digest
        earlier = next((record for record in self.case.earlier if record.header.label == label), None)
        if (
            earlier
            and earlier.header.action == "promote"
            and any(change.bundle == digest for change in earlier.changes.values())
        ):
            held = self.case.time - earlier.time
            if held >= soak:
                return self._open("after", f"it went to {label} {format_duration(held)} before")
            missing = f"the bundle has held {label} for {format_duration(held)}, and must for {format_duration(soak)}"
            return self._closed("after", missing, f"Try again in {format_duration(soak - held)}.")
        missing = f"the bundle has not held {label}" + (f" for {format_duration(soak)}" if soak else "")
        return self._closed("after", missing, f"Run `catalogctl promote {self._ref} --to {label}` first.")

    def _freeze(self, gates: Gates) -> Check:
        for start, end in gates.freeze:
            if start <= self.case.time < end:
                missing = f"the move falls in the freeze from {format_instant(start)} to {format_instant(end)}"
                return self._closed("freeze", missing, "Promote after it ends. A rollback is always allowed.")
        return self._open("freeze", "the move is outside every freeze")

    def _statements(self, shape: type[P], subject: str) -> Iterator[tuple[Evidence, P]]:
        """Statements of exactly this type about `subject`, in this domain and product."""
        for item in self.case.evidence:
            predicate = item.readable(shape, subject)
            if predicate and (predicate.domain, predicate.product) == (self.policy.domain, self._product):
                yield item, predicate

    def _counting(self, given: list[Evidence], role: str, *, may_be_mover: bool) -> tuple[list[Party], list[str]]:
        """Whose approvals count, and why the others do not."""
        parties, ignored = [], []
        for item in given:
            if refused := approval_refusal(self.policy, self.case, item, role, may_be_mover=may_be_mover):
                ignored.append(refused)
            else:
                parties.append(item.party)
        return parties, ignored

    def _approve_command(self, role: str) -> str:
        return f"Run `catalogctl approve {self._ref} --role {role} --for {self.label}` with a key of that role."

    def _open(self, gate: str, detail: str) -> Check:
        return Check(gate, detail + self._why_this_label)

    def _closed(self, gate: str, missing: str, hint: str) -> Check:
        return Check.failed(gate, GateClosed(f"{gate}: {missing}{self._why_this_label}", hint=hint))

    @property
    def _why_this_label(self) -> str:
        return "" if self.label == self.case.label else f" (a canary past maxPercent needs the gates of {self.label})"

    @property
    def _product(self) -> str:
        return self.case.bundle.product

    @property
    def _ref(self) -> str:
        return f"{self._product}@{self.case.bundle.digest}"


def eval_refusal(policy: Policy, product: str, item: Evidence, run: EvalPredicate) -> str | None:
    revoked = f"the result {run.result} is revoked" if run.result in policy.revoked else None
    return item.refusal(policy, product, EVALUATOR) or revoked


def approval_refusal(policy: Policy, case: Case, item: Evidence, role: str, *, may_be_mover: bool) -> str | None:
    if refused := item.refusal(policy, case.bundle.product, role):
        return refused
    if item.party.aliases & authors_of(policy, case):
        return f"{item.party} is an author of the bundle"
    if not may_be_mover and item.party.aliases & case.mover.aliases:
        return f"{item.party} is the one who moves the label"
    return None


def tools_to_review(bundle: Bundle) -> list[str]:
    return [
        tool.name for tool in bundle.toolset.tools if tool.side_effect != "read" or tool.sandbox.egress != NO_EGRESS
    ]


def authors_of(policy: Policy, case: Case) -> frozenset[str]:
    """Whoever signed the bundle or its base, and every operator whose edit is in it."""
    signatures = [item for item in case.evidence if item.statement.about(case.bundle.digest, SIGNATURE)]
    signatures += case.edit.base_evidence if case.edit else ()
    carried = [name for item in signatures if item.party.names for name in item.statement.authors]
    editors = case.edit.editors if case.edit else frozenset()
    return policy.aliases(editors.union(carried, *(item.party.aliases for item in signatures)))


def _aside(ignored: list[str]) -> str:
    return f" (not counted: {'; '.join(dict.fromkeys(ignored))})" if ignored else ""
