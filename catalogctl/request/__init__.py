"""Turns a release into a provider's request, and guards its tool calls. Nothing here does I/O."""
