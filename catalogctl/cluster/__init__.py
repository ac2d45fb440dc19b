"""Kubernetes: exports, admission, the controller and drift."""
