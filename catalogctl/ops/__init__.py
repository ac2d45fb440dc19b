"""Work that spans labels and products."""
