"""Database access through the caller's connection, whose state is left unchanged."""
