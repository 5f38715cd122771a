"""The host that needs nothing in the database: definitions come from a file, or from arguments."""

from .backend import StandaloneBackend

__all__ = ["StandaloneBackend"]
