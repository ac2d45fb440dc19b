"""Checks that this process can run a bundle. One that it cannot run is not swapped in."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.engine_digest import engine_digests
from catalogctl.model.errors import MissingHandler, MissingVariable, OtherEngine, OtherEngineSettings, Unfit
from catalogctl.model.value import Value, field, replace
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.requirements import required_variables
from catalogctl.runtime.handler_fit import handler_misfit
from catalogctl.runtime.release import Denials, PreparedBundle, Release, Source
from catalogctl.verify.entries import Verdict


class Worker(Value, kw_only=True):
    """Describes this process. What is None is not checked."""

    handlers: frozenset[str] | None = None
    # The handlers' functions by name, if the application gave them.
    functions: Mapping[str, Callable[..., Any]] = {}
    # The variables that the application supplies.
    variables: frozenset[str] | None = None
    weight_digest: str | None = None
    serving_image: str | None = None
    engine_digest: str | None = None
    # The weights that `engine_digest` is about. They may be a fallback's, a prompt's or an agent's.
    engine_weights: str | None = None
    # Whether other pods write its state folder too, so that what it finds there may never have been served here.
    has_shared_state: bool = False
    app_image: str | None = None
    # The engine's settings, by their keys in a serving config. A difference is reported, and stops nothing.
    engine: Mapping[str, Any] | None = None
    on_activate: Callable[[Release], object] | None = None
    denials: Denials = field(default_factory=Denials)

    def check(self, bundle: Bundle) -> None:
        """Raises Unfit if this worker cannot serve the bundle."""
        name = short(bundle.digest)
        if self.handlers is not None and (missing := sorted(bundle.handlers - self.handlers)):
            hint = "Ship an application image that has them first."
            raise MissingHandler(f"{name} needs handlers that this worker lacks: {', '.join(missing)}", hint=hint)
        if self.functions:
            self._check_signatures(bundle)
        if self.variables is not None and (missing := sorted(required_variables(bundle) - self.variables)):
            hint = "Ship an application that supplies them first."
            raise MissingVariable(f"{name} needs variables that this worker lacks: {', '.join(missing)}", hint=hint)
        for what, wanted, running in (
            ("weights", bundle.weight_digest, self.weight_digest),
            ("serving image", bundle.serving_image, self.serving_image),
        ):
            # An image is the same under any repository's name.
            if wanted and running and wanted.rpartition("@")[2] != running.rpartition("@")[2]:
                hint = "Restart the engine with the bundle's."
                raise OtherEngine(f"{name} needs the {what} {wanted}, and this worker has {running}", hint=hint)
        self._check_engine_digest(bundle)

    def has_other_engine_digest(self, bundle: Bundle) -> bool:
        needed = engine_digests(bundle, self.engine_weights) if self.engine_digest else None
        return bool(needed and self.engine_digest not in needed)

    def _check_engine_digest(self, bundle: Bundle) -> None:
        if self.has_other_engine_digest(bundle):
            image = "" if self.serving_image else "image, "
            raise OtherEngineSettings(
                f"{short(bundle.digest)} needs another {image}chat template, model name or `engine` "
                "than this engine has",
                hint="Start the engine that `catalogctl export vllm` gives for it.",
            )

    def _check_signatures(self, bundle: Bundle) -> None:
        misfits = []
        for tool in RequestBuilder(bundle).tools():
            handler = tool.handler or tool.name
            if tool.builtin is None and (why := handler_misfit(tool.parameters, self.functions[handler])):
                misfits.append(f"{tool.name} does not fit the handler {handler}: {why}")
        if misfits:
            hint = "Ship an application image whose functions take these arguments first, or correct the tool."
            raise MissingHandler(f"in {short(bundle.digest)}, {'; '.join(misfits)}", hint=hint)

    def prepare(self, bundle: Bundle) -> PreparedBundle:
        """Returns the bundle ready to be served, or raises Unfit."""
        self.check(bundle)
        return PreparedBundle(bundle, self.denials)

    def release_of(self, verdict: Verdict, seq: int, source: Source, prepared: PreparedBundle | None) -> Release:
        """Returns the release for a verdict that passes. It may raise Unfit."""
        if prepared:
            # After an undo, a bundle may be in use although the engine has other settings.
            self._check_engine_digest(verdict.bundle)
        prepared = prepared or self.prepare(verdict.bundle)
        return replace(prepared.release(verdict.ref.label, seq, source, self.app_image), _until=verdict.expires)

    def activate(self, release: Release) -> None:
        if self.on_activate:
            try:
                self.on_activate(release)
            except (Exception, SystemExit) as error:
                message = f"on_activate failed for {short(release.bundle_digest)}: {type(error).__name__}: {error}"
                raise Unfit(message, hint="It is tried again at each refresh.") from error

    def engine_differences(self, bundle: Bundle) -> list[str]:
        """Returns the settings that the bundle fixes and the engine has otherwise."""
        serving = bundle.serving
        wanted = msgspec.json.decode(msgspec.json.encode(serving.engine)) or {}
        if serving.chat_template:
            wanted["chatTemplate"] = serving.chat_template.digest
        running = self.engine
        return [] if running is None else sorted(key for key, value in wanted.items() if running.get(key) != value)
