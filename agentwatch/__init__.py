"""Private, reliable mail for AI agents. The command line is the interface; these modules are internal."""
