"""The `claim` commands."""
