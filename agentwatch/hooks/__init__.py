"""Notices inside a running agent. A hook runs after each of its steps, so this is reached without importing `cli`."""
