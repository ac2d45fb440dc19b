"""Other tools' files to source files of a catalog."""
