"""A team's topics and queues, from the side of a member."""
