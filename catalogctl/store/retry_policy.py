"""Holds the timeouts and the retry schedule for requests to a registry."""

import os
import random
from typing import Self

from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value


class RetryPolicy(Value):
    # Seconds of silence after which connecting, sending or reading fails.
    timeout: float = 15.0
    first_pause: float = 0.05
    attempts: int = 8
    connect_attempts: int = 4
    slowest_bytes_per_second: int = 32 * 1024

    @classmethod
    def from_environment(cls) -> Self:
        text = os.environ.get("CATALOG_TIMEOUT")
        try:
            retry_policy = cls(float(text)) if text else cls()
            if 0 < retry_policy.timeout <= 3600:
                return retry_policy
        except ValueError:
            pass
        raise UsageError(f"CATALOG_TIMEOUT is {text!r}", hint="Set it to a number of seconds, above 0 and up to 3600.")

    @property
    def deadline(self) -> float:
        """Returns the seconds that one attempt may take, before the allowance for the size of its body."""
        return 2 * self.timeout

    @property
    def retry_window(self) -> float:
        """Returns the seconds after the first attempt within which another may start."""
        return 2 * self.timeout

    def pause(self, attempt: int) -> float:
        """Returns the seconds to wait after a failed attempt. The first attempt has the number 1."""
        return self.first_pause * 2.0 ** (attempt - 1) * random.uniform(0.5, 1.0)
