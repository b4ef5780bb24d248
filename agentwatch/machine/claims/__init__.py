"""Claims on paths: the repository that they are about, and sealing and opening them."""
