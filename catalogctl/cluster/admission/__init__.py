"""Decides which pods may run in a namespace, and exports what installs the webhook."""
