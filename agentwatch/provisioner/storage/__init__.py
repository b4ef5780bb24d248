"""The database: its tables, SQLite and PostgreSQL behind one interface, and the one thread that writes."""
