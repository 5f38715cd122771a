"""The engine's host inside PostgreSQL. Only `entry` and `session` import plpy."""
