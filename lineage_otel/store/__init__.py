"""The SQLite store of records, and the call index."""
