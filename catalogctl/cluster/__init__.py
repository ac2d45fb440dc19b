"""Runs catalogctl in Kubernetes: exported manifests, admission, the controller and drift."""
