"""The machine's SQLite store. All its SQL is here."""
