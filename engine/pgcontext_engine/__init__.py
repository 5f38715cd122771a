"""The search and reranking engine that the extension and the client share.

It uses only the standard library and keeps no state. A `host.Host` gives it the database session
and the definitions.
"""
