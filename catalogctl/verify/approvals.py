"""Part of check 13: each signer fills at most one slot, under however many names, keys and roles."""

from collections.abc import Mapping, Sequence

from catalogctl.verify.policy import SignerIdentity

# One signer, as all of the names that it can sign under.
_Names = frozenset[str]


def unfilled_slots(wanted: Mapping[str, int], approvals: Sequence[tuple[str, SignerIdentity]]) -> dict[str, int]:
    """Returns how many approvals each role still lacks, when the (role, signer) pairs are placed as well as can be."""
    signers = _distinct_signers([signer for _, signer in approvals])
    candidates = {
        role: [names for names in signers if any(given == role and by.aliases & names for given, by in approvals)]
        for role in wanted
    }
    placed: dict[_Names, str] = {}

    def fill(role: str, tried: set[_Names]) -> bool:
        # A signer who is already placed may move here, if someone else can take the slot that this leaves.
        for signer in candidates[role]:
            if signer not in tried:
                tried.add(signer)
                if signer not in placed or fill(placed[signer], tried):
                    placed[signer] = role
                    return True
        return False

    missing = {role: sum(not fill(role, set()) for _ in range(count)) for role, count in wanted.items()}
    return {role: count for role, count in missing.items() if count}


def _distinct_signers(identities: Sequence[SignerIdentity]) -> list[_Names]:
    signers: list[_Names] = []
    for identity in identities:
        merged = identity.aliases.union(*(names for names in signers if names & identity.aliases))
        signers = [*(names for names in signers if not names & merged), merged]
    return signers
