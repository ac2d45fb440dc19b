"""Admission: which pods may run in a namespace, the webhook that says so, and what deploys it."""
