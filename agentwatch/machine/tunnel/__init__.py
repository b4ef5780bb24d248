"""What only a tunnel machine has: tmux sessions, their wake state, and calls."""
