"""The formats that a prompt file may have."""
