"""What an item does to this machine, whether it is sent or received."""
