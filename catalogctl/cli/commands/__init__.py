"""Has one module for each command. Its `command` takes the options, calls the library and returns a `Report`."""
