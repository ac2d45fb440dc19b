"""Two values to the changes between them. No I/O."""
