"""The trust policy and its decisions. No I/O."""
