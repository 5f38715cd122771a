"""Releasing text, having it scored, and rechecking its rows."""
