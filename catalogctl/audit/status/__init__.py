"""Works out what is published, who owns it, what is running, and what to do next, for `catalogctl status`."""
