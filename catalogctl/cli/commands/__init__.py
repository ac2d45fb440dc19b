"""Has a function for each command, which takes the options, calls the library and returns a `Report`.

`push` is `push_command` in push.py. `cli.command_list` says which commands share a module.
"""
