"""One module for each way to print findings."""
