"""What travels between machines, and the rules for believing it. No I/O and no clock.

docs/protocol.md is the specification.
"""
