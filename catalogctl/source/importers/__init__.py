"""Converts other tools' files to source files of a catalog, for `catalogctl import`."""
