"""The commands for teams."""
