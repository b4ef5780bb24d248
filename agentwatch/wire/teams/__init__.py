"""Teams: their tokens, charters and memberships, and what a machine concludes from them."""
