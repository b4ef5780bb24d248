"""Machines, their keys and their agents."""
