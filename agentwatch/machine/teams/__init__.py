"""Being in a team: joining it, keeping a seat, owning it, and mail with its members."""
