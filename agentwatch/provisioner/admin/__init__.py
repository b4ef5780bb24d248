"""The operator's work: what needs attention, alerts, logins and backups."""
