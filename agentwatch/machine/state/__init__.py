"""A machine's small state files, and its lock."""
