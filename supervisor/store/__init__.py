"""The database: its tables, and the transitions between statuses."""
