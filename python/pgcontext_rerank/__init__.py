"""Rerank PostgreSQL search results from Python, on your own psycopg connection."""
