"""The running service: its HTTP routes, its background work and its processes."""
