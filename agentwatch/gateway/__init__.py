"""A tunnel machine's own parts: its users, sessions and boards, and the daemon that acts on what the store holds."""
