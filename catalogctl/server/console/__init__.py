"""The local web page: a small server over the functions that the commands call, and its static files."""
