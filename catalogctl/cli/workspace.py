"""From options, environment and catalog to the things that a command works with. Each is made when first needed."""

import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.model.errors import CatalogError, Denied, NotFound, Untrusted, UsageError
from catalogctl.source.catalog import Catalog

if TYPE_CHECKING:
    from rich.text import Text

    from catalogctl.cluster.drift.fleet import Fleet
    from catalogctl.fetch.memory import Memory
    from catalogctl.fetch.reader import Reader
    from catalogctl.model.refs import DigestRef, LabelRef
    from catalogctl.publish.move import Move, Mover
    from catalogctl.signing.signer import Signer
    from catalogctl.source.git import GitState
    from catalogctl.store.store import Store
    from catalogctl.verify.policy import Policy

MAX_REASON_LENGTH = 2_000
_MAX_EXPECTED = 32
_MAY_BE_EMPTY = ("reason", "sticky")


class Workspace:
    def __init__(self, ctx: typer.Context) -> None:
        self._start(ctx.params, ctx.obj)
        # In a script, `--from "$UNSET"` must not mean the same as no --from.
        for parameter in ctx.command.params:
            if ctx.params.get(parameter.name or "") == "" and parameter.name not in _MAY_BE_EMPTY:
                name = parameter.opts[-1] if parameter.opts[-1].startswith("-") else parameter.metavar
                raise UsageError(f"{name} is empty", hint="Give it a value. In a script, a variable may be unset.")

    def _start(self, options: dict[str, Any], invocation: Invocation) -> None:
        self._options, self._invocation = options, invocation
        invocation.as_json = bool(options.get("as_json"))
        self._progress: Text | None = None
        self._steps = 0
        self.warn, self.warnings = invocation.warn, invocation.warnings
        self.dry_run = bool(options.get("dry_run"))

    def anew(self, signer: "Signer | None", reason: str = "") -> "Workspace":
        """A dry run in a command that keeps running. It shares store and fleet, and reads all else again."""
        fresh = object.__new__(Workspace)
        fresh._start(self._options | {"reason": reason, "dry_run": True}, Invocation([]))
        fresh.store, fresh.fleet, fresh.signer = self.store, self.fleet, signer
        return fresh

    @cached_property
    def catalog(self) -> Catalog | None:
        named = self._options.get("directory")
        if named is None:
            return Catalog.find(Path.cwd())
        if not (Path(named).is_dir() and (catalog := Catalog.find(Path(named)))):
            raise NotFound(
                "there is no catalog.yaml here or above", place=str(named), hint="Check the folder after -C."
            )
        return catalog

    def require_catalog(self, purpose: str = "") -> Catalog:
        if self.catalog is None:
            raise NotFound(
                f"there is no catalog.yaml here or above{purpose}",
                place=str(Path.cwd()),
                hint="Go to a catalog, name one with -C DIR, or make one with `catalogctl init`.",
            )
        return self.catalog

    def paths(self, given: Sequence[Path] | None) -> list[Path]:
        """With -C, a path that is not in the current folder is looked for in that one."""
        base = self._options.get("directory")
        return [Path(base, path) if base and not os.path.lexists(path) else path for path in given or ()]

    @cached_property
    def store(self) -> "Store":
        from catalogctl.store.open import open_store

        if named := self._options.get("registry"):
            store = open_store(named, base=Path.cwd())
        elif self.catalog:
            store = open_store(self.catalog.settings.registry, base=self.catalog.root)
        else:
            raise UsageError(
                "no registry is named", hint="Use --registry or CATALOG_REGISTRY, or run the command in a catalog."
            )
        self._invocation.cleanup.callback(store.close)
        return store

    @cached_property
    def policy_path(self) -> Path | None:
        if named := self._options.get("trust"):
            return Path(named)
        if self.catalog and os.path.lexists(path := self.catalog.root / self.catalog.settings.trust):
            return Path(os.path.relpath(path))
        return None

    @cached_property
    def policy(self) -> "Policy":
        from catalogctl.fetch.policy_file import load_policy

        if self.policy_path is None:
            raise Untrusted(
                "there is no trust policy, so nothing can be verified",
                hint="Name one with --trust or CATALOG_TRUST, or run `catalogctl init` in the catalog.",
            )
        return load_policy(self.policy_path)

    @cached_property
    def memory(self) -> "Memory":
        from catalogctl.fetch.memory import Memory, state_dir

        return Memory(state_dir(), self.store.location)

    @cached_property
    def reader(self) -> "Reader":
        return self.reader_with(self.policy)

    def reader_with(self, policy: "Policy") -> "Reader":
        from catalogctl.fetch.reader import Reader

        return Reader(
            self.store, policy, self.memory, self._settle(), warnings=self._invocation.warnings, advance=self._advance
        )

    @cached_property
    def signer(self) -> "Signer | None":
        """None only in a dry run without a key."""
        from catalogctl.signing.signer import open_signer

        key, token = self._options.get("key"), self._options.get("identity_token")
        if self._options.get("keyless"):
            from catalogctl.signing.keyless import open_keyless_signer

            if key and key != os.environ.get("CATALOG_KEY"):
                raise UsageError("--key and --keyless exclude each other", hint="Use one of them.")
            config = self._options.get("sigstore_config")
            keyless = open_keyless_signer(token, Path(config) if config else None)
            if self.policy_path and self.policy.trusted_root:
                keyless.readers = (self.policy.trusted_root, self.policy.origin)
            return keyless
        if token:
            raise UsageError("--identity-token is for keyless signing", hint="Add --keyless.")
        if not key and self.catalog:
            own = self.catalog.settings.key
            path = self.catalog.root / own
            key = own if "://" in own else os.path.relpath(path) if path.exists() else None
        if not key:
            if self.dry_run:
                return None
            raise UsageError(
                "there is no key to sign with", hint="Name one with --key or CATALOG_KEY, or use --keyless."
            )
        signer = open_signer(key)
        if "COSIGN_PASSWORD" not in os.environ and sys.stdin.isatty() and sys.stderr.isatty():
            try:
                _ = signer.principal
            except Denied:
                from getpass import getpass

                with suppress(EOFError):
                    return open_signer(key, getpass("The key's password: "))
        return signer

    @cached_property
    def git(self) -> "GitState | None":
        from catalogctl.source.git import git_state

        return git_state(self.catalog.root) if self.catalog else None

    @cached_property
    def mover(self) -> "Mover":
        from catalogctl.publish.move import Mover
        from catalogctl.util.concurrency import in_background

        signer, reason = self.signer, self.reason
        commit = in_background(lambda: self.git.commit if self.git else None)
        check = self._check_workers if self._worker_urls or self._names_cluster else None
        repair = self._options.get("repair")
        return Mover(self.reader, signer, self.dry_run, reason, commit, repair, check_workers=check)

    @cached_property
    def fleet(self) -> "Fleet | None":
        """None if no worker and no cluster is named. KUBECONFIG alone names none: it is set for other purposes."""
        if not (self._worker_urls or self._names_cluster):
            return None
        from catalogctl.cluster.drift.fleet import Fleet

        client = None
        if self._names_cluster:
            from catalogctl.cluster.kube import connect

            client = connect(self._kubeconfig(), self._options.get("context"))
        return Fleet(self._worker_urls, client, os.environ.get("CATALOG_SERVE_TOKEN"))

    @property
    def _names_cluster(self) -> bool:
        return any(self._options.get(name) for name in ("cluster", "kubeconfig", "context"))

    @property
    def _worker_urls(self) -> list[str]:
        named = list(self._options.get("workers") or ())
        return named if named or self._names_cluster else os.getenv("CATALOG_WORKERS", "").replace(",", " ").split()

    def _kubeconfig(self) -> Path | None:
        if named := self._options.get("kubeconfig"):
            return Path(named)
        listed = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
        if len(listed) > 1:
            raise UsageError("KUBECONFIG lists several files", hint="Name one of them with --kubeconfig.")
        usual = Path.home() / ".kube" / "config"
        return Path(listed[0]) if listed else usual if usual.exists() else None

    def _check_workers(self, reader: "Reader", moves: Sequence["Move"]) -> None:
        from catalogctl.cluster.drift.handlers import check_handlers

        check_handlers(lambda: self.fleet, reader, moves)

    @property
    def reason(self) -> str | None:
        """It is signed into a history that cannot be edited, so it is checked like a source file."""
        reason: str = (self._options.get("reason") or "").strip()
        if reason:
            from catalogctl.lint.secrets.scan import find_secrets

            if len(reason) > MAX_REASON_LENGTH:
                raise UsageError(
                    f"the reason is past the limit of {MAX_REASON_LENGTH:,} characters", hint="Shorten it."
                )
            try:
                reason.encode()
            except UnicodeEncodeError:
                raise UsageError("--reason is not valid UTF-8", hint="Set the terminal or script to UTF-8.") from None
            if secrets := find_secrets(reason):
                raise CatalogError(f"the reason holds {secrets[0].kind}", hint="Leave it out: history is for ever.")
        return reason or None

    def ref(self, text: str, *, as_written: bool = False) -> "DigestRef | LabelRef":
        """A bundle's id stands for the digest that `push` gives it: the working tree's, with operators' versions."""
        from catalogctl.model.refs import DigestRef, DraftRef, parse_ref

        ref = parse_ref(text)
        if not isinstance(ref, DraftRef):
            return ref
        draft = self.require_catalog(f", so {text!r} cannot be a bundle's id").draft(ref.id)
        if not as_written:
            from catalogctl.publish.ownership import as_pushed, has_owners
            from catalogctl.verify.policy import Policy

            if has_owners(self.reader_with(Policy.trusting_nobody()), draft.bundle.product):
                [draft] = as_pushed(self.reader, [draft])
        return DigestRef(draft.bundle.product, draft.bundle.digest)

    def expect(self, texts: Sequence[str]) -> None:
        """Sends for these labels now, so that the first round trip passes while the verifying code is imported."""
        from catalogctl.model.refs import LabelRef, parse_ref

        for ref in map(parse_ref, texts[:_MAX_EXPECTED]):
            if isinstance(ref, LabelRef) and self.policy_path:
                self.store.expect(ref.product, ref.label)

    def products(self, named: Sequence[str] | None) -> list[str]:
        from catalogctl.model.names import dns_label
        from catalogctl.publish.targets import products_of

        if named:
            return sorted({dns_label(product, "product") for product in named})
        return self.reader.products(products_of(self.catalog) if self.catalog else ())

    def progress(self, message: str) -> None:
        """Shown on a terminal until the command ends."""
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            from catalogctl.cli.terminal import visible

            self._progress = Text(visible(message))
            self._invocation.cleanup.enter_context(Console(stderr=True).status(self._progress))

    def _advance(self, unit: str) -> None:
        if self._progress:
            self._steps += 1
            self._progress.plain = f"{self._progress.plain.partition(' · ')[0]} · {self._steps:,} {unit}"

    def _settle(self) -> float:
        written = os.environ.get("CATALOG_SETTLE")
        if not written:
            return self.catalog.settings.settle if self.catalog else 0
        try:
            seconds = float(written)
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds <= 3600:
            raise UsageError("CATALOG_SETTLE is not a number of seconds from 0 to 3600", hint="Correct or unset it.")
        return seconds


def label_ref(text: str) -> "LabelRef":
    from catalogctl.model.refs import LabelRef, parse_ref

    ref = parse_ref(text)
    if not isinstance(ref, LabelRef):
        hint = "Write PRODUCT:LABEL, PRODUCT/CELL:LABEL or PRODUCT/CELL/TENANT:LABEL."
        if text.count("/") <= 2 and "@" not in text:
            hint = f"Add one, as in {text}:production. {hint}"
        raise UsageError(f"{text} names no label", hint=hint)
    return ref
