"""When a doorbell rings, what a ring looks like, where it may go, and the listener that takes one."""
