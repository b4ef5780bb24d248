"""The command table, parsing and output."""
