"""The HTTP front ends: the API of `serve`, the admission webhook and the console."""
