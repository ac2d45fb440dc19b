"""The resolver over HTTP, for applications in any language."""
