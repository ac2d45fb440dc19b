"""Everything that writes to a store."""
