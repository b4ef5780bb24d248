"""A tunnel machine's own parts: its users, sessions and boards, and the daemon that acts on what is in the store."""
