"""Project boards: folders with a beads database, which linked machines reach through the real `bd`."""
