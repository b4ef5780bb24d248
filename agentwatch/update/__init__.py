"""The installed CLI keeps itself current: check, download, try, switch."""
