"""Tries, one by one, each thing that a release asks of a registry."""

import math
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from catalogctl.audit.doctor.diagnosis import Diagnosis, ProbeResult, ProbeStatus, failure
from catalogctl.audit.doctor.scratch_repository import ScratchRepository, answer_when, seconds_until
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.definitions import DEFINITIONS
from catalogctl.model.digests import digest_of
from catalogctl.model.envelope import ENVELOPE_TYPE
from catalogctl.model.errors import CatalogError, Denied, Unreachable
from catalogctl.model.manifest import EMPTY_BLOB, EMPTY_TYPE, Artifact, build_manifest, describe, media_type
from catalogctl.store.location import RegistryLocation
from catalogctl.store.response import RegistryResponse
from catalogctl.util.concurrency import gather

# A write that takes longer than this to show is a failure.
MAX_LAG_SECONDS = 30.0
# An old answer is taken for a cache's once it outlasts the measured lag by this much.
CACHE_SECONDS = 3.0

_LAG_SAMPLES = 3
_BURST_WRITES = 45
_OWN_TYPES = [
    *(media_type(kind) for kind in ("bundle", *DEFINITIONS, "record", "scopes", "round", "eval-result")),
    *(ENVELOPE_TYPE, "application/json", "application/xml"),
]
_RETENTION = (
    "Retention and clean-up rules must spare every product's repository, whatever the age or number of its tags. "
    "A label stops working when an old record is deleted, and no check can see such a rule."
)
_CACHE_ADVICE = (
    "Workers behind this cache get moves late, or not until it expires. "
    "Set its periods for missed and for found tags to the minimum, "
    "or let workers read the registry itself, or a mirror that `catalogctl copy` fills."
)
# These checks look only at where workers read, so they say nothing if that place does not show the registry.
_CHECKS_OF_READS = ("missing-tag", "referrers", "tag-listing", "product-listing")

_Outcome = tuple[ProbeStatus, str, str | None]


def examine_registry(registry: RegistryLocation, read_from: RegistryLocation | None, settle: float) -> Diagnosis:
    """Writes to `registry`, and reads as a worker would: with pull rights alone, from `read_from` if that is given."""
    with ExitStack() as stack:
        writer = stack.enter_context(closing(ScratchRepository(registry, "pull,push")))
        reader = stack.enter_context(closing(ScratchRepository(read_from or registry, "pull")))
        return _RegistryChecks(writer, reader, settle).run()


class _RegistryChecks:
    """Runs the checks in order. Later ones use what earlier ones wrote and measured."""

    def __init__(self, writer: ScratchRepository, reader: ScratchRepository, settle: float) -> None:
        self._writer, self._reader, self._settle = writer, reader, settle
        # With this in every tag and manifest, no earlier or parallel run has touched them.
        self._run = f"doctor-{secrets.token_hex(4)}"
        self._blob = f'{{"run":"{self._run}"}}'.encode()
        self._types = _OWN_TYPES
        self._lag = 0.0
        self._reads_another_registry = False
        self._blobs = 0
        self._manifests: dict[str, bytes] = {}
        self._tags: set[str] = set()
        self._first = self._subject = self._signature = Artifact(b"")

    def run(self) -> Diagnosis:
        # Each check has the one that must not have failed for it to mean anything.
        checks: list[tuple[str, Callable[[], _Outcome], str | None]] = [
            ("login", self._login, None),
            ("first-push", self._first_push, "login"),
            ("media-types", self._media_types, "first-push"),
            ("subject-order", self._subject_order, "first-push"),
            ("unsigned-read", self._unsigned_read, "first-push"),
            ("lag", self._measure_lag, "unsigned-read"),
            ("missing-tag", self._missing_tag, "first-push"),
            ("cached-misses", self._cached_misses, "lag"),
            ("immutable-tags", self._immutable_tags, "first-push"),
            ("cached-tags", self._cached_tags, "lag"),
            ("referrers", self._referrers, "subject-order"),
            ("tag-listing", self._tag_listing, "first-push"),
            ("product-listing", self._product_listing, "first-push"),
            ("write-rate", self._write_rate, "first-push"),
        ]
        results: dict[str, ProbeResult] = {}
        for name, check, needed in checks:
            if self._reads_another_registry and name in _CHECKS_OF_READS:
                results[name] = ProbeResult(name, "skipped", "it needs unsigned-read")
                continue
            if needed and results[needed].status in ("failed", "skipped"):
                results[name] = ProbeResult(name, "skipped", f"it needs {needed}")
                continue
            try:
                results[name] = ProbeResult(name, *check())
            except CatalogError as error:
                results[name] = failure(name, error)
        return Diagnosis(str(self._writer.location), list(results.values()), self._left_behind(), _RETENTION)

    def _login(self) -> _Outcome:
        response = self._writer.require(self._writer.ping())
        if response.authorization:
            return "ok", "the registry answers, and gave access", None
        return "ok", "the registry answers, and has not asked for a login", None

    def _first_push(self) -> _Outcome:
        for blob in (EMPTY_BLOB, self._blob):
            response = self._writer.put_blob(blob)
            if not response.ok:
                raise self._push_refused(response)
            self._blobs += 1
        # This manifest has only the types of the OCI specification, so a refusal is not about ours.
        self._first = Artifact(self._manifest("first", [EMPTY_TYPE]))
        response = self._put(self._first.manifest, "first")
        if not response.ok:
            raise self._push_refused(response)
        return "ok", "blobs and a manifest were accepted", None

    def _push_refused(self, response: RegistryResponse) -> CatalogError:
        error, name = self._writer.error_for(response), self._writer.location.prefix
        if response.lacks_content:
            error.hint = f"It has not found its own blobs in {MAX_LAG_SECONDS:g} s. Check its storage and replication."
        elif response.status == 404 and "NAME_UNKNOWN" not in response.codes:
            error.hint = (
                "Check the location. On Gitea and Harbor it is HOST/OWNER, with a user, organization or project that "
                f"exists. If this registry does not create a repository on a push, create {name}."
            )
        elif response.status == 404:
            error.hint = (
                f"This registry does not create a repository on a push. Create {name}, and one for each product "
                "beside it, or let pushes create them, as a creation template does on ECR."
            )
        elif response.status in (401, 403, 405):
            causes = [error.hint or "", f"The account needs the right to create and push to {name}."]
            if name.count("/") > 1:
                causes.append("If nested names are not allowed, as on Docker Hub, use HOST/ACCOUNT as the location.")
            causes.append(
                "If this is a pull-through cache, which may hide a rollback from workers, "
                "try it with --registry UPSTREAM --read-from CACHE."
            )
            error.hint = " ".join(causes)
        return error

    def _media_types(self) -> _Outcome:
        response = self._put(self._manifest("types"), "types")
        if response.ok:
            return "ok", "catalogctl's media types are accepted", None
        self._types = [EMPTY_TYPE]  # The other checks can go on without them.
        hint = "Have application/vnd.catalogctl.* added to the registry's media types, or use another registry."
        return "failed", f"catalogctl's media types are refused: {response.explain()}", hint

    def _subject_order(self) -> _Outcome:
        subject = Artifact(self._manifest("subject"))
        signature = build_manifest(ENVELOPE_TYPE, [describe(self._blob, ENVELOPE_TYPE)], subject=subject.descriptor)
        early = self._put_once(signature, "signature")
        self._writer.require(self._put(subject.manifest, "subject"))
        self._subject, self._signature = subject, Artifact(signature)
        if early.ok:
            return "ok", "a signature is accepted before or after its subject", None
        if not self._put(signature, "signature").ok:
            hint = "Use a registry that takes OCI 1.1 manifests, which have a subject."
            return "failed", f"a signature is refused even after its subject: {early.explain()}", hint
        return "ok", "a subject must go up before its signature, which is the order that catalogctl uses", None

    def _unsigned_read(self) -> _Outcome:
        path = f"manifests/{self._first.digest}"
        for repository in (self._writer, self._reader):
            response = _get_once_known(repository, path, MAX_LAG_SECONDS)
            if response.status == 412:
                hint = (
                    "Writers take turns through unsigned manifests. Turn off the rule that serves only signed "
                    "artifacts for these repositories; in Harbor, it is the project's Cosign or Notation switch."
                )
                return "failed", f"an unsigned manifest cannot be read: {response.explain()}", hint
            if response.status == 404 and repository.registry != self._writer.registry:
                self._reads_another_registry = True
                hint = f"Check that {repository.registry} serves {self._writer.registry}."
                return "failed", "what was written does not show at the place of --read-from", hint
            if repository.require(response).body != self._first.manifest:
                return "failed", "a manifest comes back changed", "Turn off whatever rewrites manifests."
        response = _get_once_known(self._reader, f"blobs/{digest_of(self._blob)}", MAX_LAG_SECONDS)
        if self._reader.require(response).body != self._blob:
            return "failed", "a blob comes back changed", "Check the registry's storage, and any proxy."
        return "ok", "an unsigned manifest and its blob come back byte for byte", None

    def _measure_lag(self) -> _Outcome:
        for name in (f"lag-{number}" for number in range(_LAG_SAMPLES)):
            manifest = self._write(name)
            lag = seconds_until(partial(self._writer.has, self._tag(name), manifest), MAX_LAG_SECONDS)
            if lag is None:
                hint = "Write to one region of the registry, with no cache in front of it."
                return "failed", f"a new tag is still missing {MAX_LAG_SECONDS:g} s after it was written", hint
            self._lag = max(self._lag, lag)
        if not self._lag:
            return "ok", f"each of {_LAG_SAMPLES} new tags could be read at once", None
        detail = f"a write took up to {self._lag:.1f} s to show"
        if self._settle >= self._lag:
            return "ok", f"{detail}, which settle: {self._settle:g} covers", None
        settle = math.ceil(self._lag * 1.5)
        hint = (
            "A writer waits by itself once it notices lag. Set "
            f"`settle: {settle}` in catalog.yaml, and CATALOG_SETTLE={settle} where there is no checkout, to keep "
            f"parallel writers safe when one does not notice. Each move then waits {4 * settle} s, and each command "
            f"that only reads {settle} s."
        )
        return "warning", detail, hint

    def _missing_tag(self) -> _Outcome:
        for repository in (self._writer, self._reader):
            status = repository.get(f"manifests/{self._tag('absent')}").status
            if status == 404:
                continue
            detail = f"a tag that does not exist gets {status}, and not 404"
            advice = "In Artifactory, use the local repository and not a virtual one."
            if status == 403 and repository.get("tags/list").ok:
                return "warning", detail, f"Each poll then has to list all tags, which is slow. {advice}"
            return "failed", detail, f"Every poll asks for a tag that is not there yet. {advice}"
        return "ok", "a tag that does not exist gets 404", None

    def _cached_misses(self) -> _Outcome:
        self._reader.get(f"manifests/{self._tag('missed')}")
        if self._reader_sees("missed", self._write("missed")):
            return "ok", "a tag shows although it was asked for before it existed", None
        return "failed", "a 404 is remembered, so a new tag stays hidden from whoever asked early", _CACHE_ADVICE

    def _immutable_tags(self) -> _Outcome:
        # A cache keeps the tag's first manifest from here on, which `_cached_tags` looks for.
        _get_once_known(self._reader, f"manifests/{self._tag('first')}", self._lag)
        response = self._put(self._manifest("moved"), "first")
        if response.ok:
            return "ok", "a tag can be moved", None
        hint = (
            "Releases work, since readers follow numbered tags. So that oras and cosign see later moves and "
            "signatures, exempt the labels' names, owners and sha256-* from the rule."
        )
        return "warning", f"a tag cannot be moved: {response.explain()}", hint

    def _cached_tags(self) -> _Outcome:
        moved = self._manifest("moved")
        if digest_of(moved) not in self._manifests:
            return "skipped", "it needs a tag that can be moved", None
        if self._reader_sees("first", moved):
            return "ok", "a moved tag shows its new manifest", None
        return "warning", "a moved tag still shows its old manifest", _CACHE_ADVICE

    def _referrers(self) -> _Outcome:
        path = f"referrers/{self._subject.digest}"
        if not self._reader.get(path).ok:
            return "ok", "there is no referrers API, so other tools find signatures at the tags sha256-*", None
        listed = self._signature.digest.encode()
        if seconds_until(lambda: listed in self._reader.get(path).body, self._lag + CACHE_SECONDS) is not None:
            return "ok", "the referrers API lists a signature", None
        hint = "catalogctl finds signatures by their tags, but cosign and Kyverno may miss them."
        return "warning", "the referrers API answers, and leaves a signature out", hint

    def _tag_listing(self) -> _Outcome:
        if seconds_until(partial(self._reader.lists_tag, self._tag("first")), self._lag + CACHE_SECONDS) is not None:
            return "ok", "tags can be listed", None
        hint = "`list` and the search for evidence use this list. Read from the registry itself, not from a cache."
        return "warning", "the list of tags lacks a new tag", hint

    def _product_listing(self) -> _Outcome:
        hint = "Outside a catalog, name the products to `list`, `verify --all`, `status` and `copy`."
        try:
            if self._reader.is_listed():
                return "ok", "repositories can be listed", None
        except CatalogError as error:
            return "warning", f"repositories cannot be listed: {error.message}", hint
        return "warning", "the list of repositories lacks the scratch repository", hint

    def _write_rate(self) -> _Outcome:
        """Writes stored manifests again, which adds nothing, and stops at the first 429."""
        manifests = list(self._manifests.items())[:5]

        def write_again(digest: str, manifest: bytes) -> int:
            count = 0
            while count < _BURST_WRITES // len(manifests) and not self._writer.was_throttled:
                if not self._writer.put_manifest(manifest, digest).ok:
                    break
                count += 1
            return count

        started = time.monotonic()
        try:
            count = sum(gather(partial(write_again, *each) for each in manifests))
        except Unreachable as error:
            if isinstance(error, Denied) or not self._writer.was_throttled:
                raise
            count = 0
        if self._writer.was_throttled or self._reader.was_throttled:
            hint = "catalogctl slows down by itself, so a large push takes longer. A higher quota would speed it up."
            return "warning", "the registry limits the rate of requests, and answered 429", hint
        if not count:
            return "skipped", "the registry does not take a stored manifest again", None
        return "ok", f"{count} writes at {count / (time.monotonic() - started):,.0f} a second met no limit", None

    def _reader_sees(self, name: str, manifest: bytes) -> bool:
        look = partial(self._reader.has, self._tag(name), manifest)
        return seconds_until(look, 2 * self._lag + CACHE_SECONDS) is not None

    def _tag(self, name: str) -> str:
        return f"{self._run}-{name}"

    def _manifest(self, name: str, types: list[str] | None = None) -> bytes:
        types = types or self._types
        layers = [describe(self._blob, each) for each in types]
        return build_manifest(types[0], layers, annotations={"catalog.corp/doctor": self._tag(name)})

    def _put(self, manifest: bytes, name: str) -> RegistryResponse:
        """Puts a manifest, and waits while the registry does not know a blob that it has taken. That counts as lag."""
        put = partial(self._put_once, manifest, name)
        response, waited = answer_when(put, lambda answer: answer.ok or not answer.lacks_content, MAX_LAG_SECONDS)
        if response.ok:
            self._lag = max(self._lag, waited)
        return response

    def _put_once(self, manifest: bytes, name: str) -> RegistryResponse:
        response = self._writer.put_manifest(manifest, self._tag(name))
        if response.ok:
            self._manifests[digest_of(manifest)] = manifest
            self._tags.add(name)
        return response

    def _write(self, name: str) -> bytes:
        manifest = self._manifest(name)
        self._writer.require(self._put(manifest, name))
        return manifest

    def _left_behind(self) -> list[str]:
        if not self._blobs:
            return []
        size = len(self._blob) + sum(map(len, self._manifests.values()))
        return [
            f"the repository {self._writer.location}, with {counted(len(self._tags), 'new tag')} named {self._run}-* "
            f"({math.ceil(size / 1024)} KiB). It can be deleted at any time"
        ]


def _get_once_known(repository: ScratchRepository, path: str, limit: float) -> RegistryResponse:
    """Returns the first answer that is not 404, or the last one after `limit` seconds."""
    return answer_when(partial(repository.get, path), lambda response: response.status != 404, limit)[0]
