"""Reaching the database through a caller's connection, and leaving that as it was."""
