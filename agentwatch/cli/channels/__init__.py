"""The commands for a team's topics, queues and jobs."""
