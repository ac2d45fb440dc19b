"""One module a command. `command` parses and calls; `Output` is what --json prints."""
