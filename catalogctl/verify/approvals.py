"""Counting approvals: each signer fills at most one slot, under however many names, keys and roles."""

from collections.abc import Mapping, Sequence

from catalogctl.verify.policy import Party

_Signer = frozenset[str]


def unfilled_slots(wanted: Mapping[str, int], approvals: Sequence[tuple[str, Party]]) -> dict[str, int]:
    """How many approvals each role still lacks, when those given as (role, party) are placed as well as can be."""
    signers = _distinct_signers([party for _, party in approvals])
    candidates = {
        role: [
            signer for signer in signers if any(given == role and party.aliases & signer for given, party in approvals)
        ]
        for role in wanted
    }
    placed: dict[_Signer, str] = {}

    def fill(role: str, tried: set[_Signer]) -> bool:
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


def _distinct_signers(parties: Sequence[Party]) -> list[_Signer]:
    signers: list[_Signer] = []
    for party in parties:
        merged = party.aliases.union(*(signer for signer in signers if signer & party.aliases))
        signers = [*(signer for signer in signers if not signer & merged), merged]
    return signers
