"""Reports on what is released: status, history and verification."""
