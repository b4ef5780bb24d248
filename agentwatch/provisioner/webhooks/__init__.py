"""Doorbells: their configuration, their state, and the rings that are owed."""
