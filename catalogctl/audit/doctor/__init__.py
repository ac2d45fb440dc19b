"""Tries a user's own registry or directory in a scratch repository, and says what works there."""
