"""The engine's host inside PostgreSQL. Only `entry` and `session` know of PL/Python."""
