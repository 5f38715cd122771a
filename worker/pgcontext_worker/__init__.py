"""The scoring worker. It orders text, and never sees the database."""
