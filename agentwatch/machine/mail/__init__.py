"""Sending, reading, searching and deleting mail."""
