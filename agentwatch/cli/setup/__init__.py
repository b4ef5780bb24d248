"""The commands that set a machine and its agents up."""
