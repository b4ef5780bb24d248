"""What is in a team's box: its topics with their posts, and its queues with their jobs."""
