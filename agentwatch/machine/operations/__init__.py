"""Whole operations, each made of one or more openings of a visit. The CLI and `Mailbox` both call them."""
