"""Gets the bytes that `catalogctl.verify` asks for, in few round trips, and remembers what has been seen."""
