"""One store interface, with a directory and a registry behind it."""
