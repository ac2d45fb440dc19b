"""What the command line and the console share: settings, the session, and the JSON documents that both show."""
