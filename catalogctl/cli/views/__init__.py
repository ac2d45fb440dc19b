"""Turns results into text, for a terminal, a pull request or a code host."""
