"""The link commands."""
