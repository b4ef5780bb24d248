"""When a doorbell rings, and what a ring looks like."""
