"""The command line: the table of commands, their lifecycle, and all output."""
