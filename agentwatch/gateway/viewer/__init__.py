"""The gateway's web viewer: sessions, threads and the Links page."""
