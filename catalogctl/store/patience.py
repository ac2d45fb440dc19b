"""How long a request may take, and how often it is tried."""

import os
import random
from typing import Self

from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value


class Patience(Value):
    timeout: float = 15.0  # seconds of silence, when connecting, sending or reading
    first_pause: float = 0.05
    attempts: int = 8
    attempts_to_connect: int = 4
    slowest_bytes_per_second: int = 32 * 1024

    @classmethod
    def from_environment(cls) -> Self:
        text = os.environ.get("CATALOG_TIMEOUT")
        try:
            patience = cls(float(text)) if text else cls()
            if 0 < patience.timeout <= 3600:
                return patience
        except ValueError:
            pass
        raise UsageError(f"CATALOG_TIMEOUT is {text!r}", hint="Set it to a number of seconds, above 0 and up to 3600.")

    @property
    def deadline(self) -> float:
        """Seconds for one attempt, before the allowance for its size."""
        return 2 * self.timeout

    @property
    def retry_window(self) -> float:
        """No attempt starts later than this many seconds after the first."""
        return 2 * self.timeout

    def pause(self, attempt: int) -> float:
        """Seconds to wait after the failed attempt with this number, from 1."""
        return self.first_pause * 2.0 ** (attempt - 1) * random.uniform(0.5, 1.0)
