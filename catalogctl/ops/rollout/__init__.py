"""Promoting wave by wave. All that a run knows of earlier runs is in the labels."""
