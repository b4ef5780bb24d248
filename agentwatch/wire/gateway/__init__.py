"""Calls to a gateway, and their results."""
