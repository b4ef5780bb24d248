"""Putting agentwatch into the settings of an agent's host, and taking it out again."""
