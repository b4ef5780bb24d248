"""The commands that need a gateway, here or on a linked machine."""
