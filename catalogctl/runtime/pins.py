"""Releases that are asked for by digest: signed and unrevoked, with no gate checked."""

from functools import lru_cache

from catalogctl.fetch.reader import Reader
from catalogctl.fetch.resolve import resolve
from catalogctl.model.refs import DigestRef
from catalogctl.runtime.release import Prepared, Release
from catalogctl.runtime.watch import Surroundings
from catalogctl.verify.policy import Policy

MAX_PINNED = 64


class Pins:
    """A pin is verified again, in the registry, once the policy has changed."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._load = lru_cache(MAX_PINNED)(self._read)

    def get(self, ref: DigestRef) -> Release:
        return self._load(ref, self._around.policy)

    def _read(self, ref: DigestRef, policy: Policy) -> Release:
        around = self._around
        bundle = resolve(Reader(around.store, policy), ref).bundle
        return Prepared(bundle, around.denials).release(None, None, "published", around.worker.app_image)
