"""Wire formats, and the rules that both a machine and the connector apply. Nothing here does I/O or reads a clock.

docs/protocol.md is the specification.
"""
