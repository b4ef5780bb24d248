"""Teams: the operator allows one, its charter says who may join, and members take its seats."""
