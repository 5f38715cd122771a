"""The host that needs nothing in the database: definitions come from a file, or from arguments."""

from .library import Configured

__all__ = ["Configured"]
