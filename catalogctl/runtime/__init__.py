"""What an application does with a verified bundle."""
