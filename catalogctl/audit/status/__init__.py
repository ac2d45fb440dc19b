"""What is published, who owns it, what is running, and what would change it."""
