"""Moves labels. A request is checked against the preconditions, becomes a plan, and is written by the one writer."""
