"""What this process can run. A bundle that it cannot is not swapped in."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value
from catalogctl.runtime.release import Release


class Unfit(CatalogError):
    """A verified bundle that this worker cannot serve."""

    code = "unfit"


class MissingHandler(Unfit):
    code = "missing-handler"


class OtherEngine(Unfit):
    code = "other-engine"


class Worker(Value):
    """What is None is not checked."""

    handlers: frozenset[str] | None = None
    weight_digest: str | None = None
    serving_image: str | None = None
    app_image: str | None = None
    # The engine's settings, by their keys in a serving config. A difference is reported, and stops nothing.
    engine: Mapping[str, Any] | None = None
    on_activate: Callable[[Release], object] | None = None

    def check(self, bundle: Bundle) -> None:
        name = short(bundle.digest)
        if missing := sorted(bundle.handlers - self.handlers) if self.handlers is not None else None:
            hint = "Ship an application image that has them first."
            raise MissingHandler(f"{name} needs handlers that this worker lacks: {', '.join(missing)}", hint=hint)
        for what, wanted, running in (
            ("weights", bundle.weight_digest, self.weight_digest),
            ("serving image", bundle.serving_image, self.serving_image),
        ):
            # An image is the same under any repository's name.
            if wanted and running and wanted.rpartition("@")[2] != running.rpartition("@")[2]:
                hint = "Restart the engine with the bundle's."
                raise OtherEngine(f"{name} needs the {what} {wanted}, and this worker has {running}", hint=hint)

    def activate(self, release: Release) -> None:
        if self.on_activate:
            try:
                self.on_activate(release)
            except (Exception, SystemExit) as error:
                message = f"on_activate failed for {short(release.bundle_digest)}: {type(error).__name__}: {error}"
                raise Unfit(message, hint="It is tried again at each refresh.") from error

    def engine_differences(self, bundle: Bundle) -> list[str]:
        """The settings that the bundle fixes and the engine has otherwise."""
        serving = bundle.serving
        wanted = msgspec.to_builtins(serving.engine) or {}
        if serving.chat_template:
            wanted["chatTemplate"] = serving.chat_template.digest
        running = self.engine
        return [] if running is None else sorted(key for key, value in wanted.items() if running.get(key) != value)
