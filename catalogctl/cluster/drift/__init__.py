"""What workers run, beside what the labels want."""
