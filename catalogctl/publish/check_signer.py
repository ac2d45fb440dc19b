"""Checks a writer's own key before it signs, since readers would refuse what the wrong key signs."""

from catalogctl.model.errors import Untrusted
from catalogctl.signing.signer import Signer
from catalogctl.verify.policy import Policy, SignerIdentity


def signer_in_role(policy: Policy, signer: Signer | None, product: str, *roles: str) -> SignerIdentity:
    """Returns who the signer is in the policy, or raises unless it has one of the roles. A dry run may have none."""
    if signer is None:
        return SignerIdentity()
    identity = policy.identify(signer.principal)
    if identity.retired_at is None and policy.has_role(identity, product, *roles):
        return identity
    wanted = " or ".join(roles)
    if not identity.names:
        cause = f"{signer.principal} is not a signer in the policy"
    elif identity.retired_at is not None:
        cause = f"this key of {identity} is retired"
    else:
        cause = f"{identity} does not have the role {wanted} for {product}"
    members = sorted(name for role in roles for name in policy.members(product, role))
    hint = f"Sign as {' or '.join(members)}, or add" if members else "Add"
    raise Untrusted(cause, place=policy.origin, hint=f"{hint} this signer to the role {wanted}.")
