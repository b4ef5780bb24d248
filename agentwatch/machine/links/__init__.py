"""Making and ending links, and their grants."""
