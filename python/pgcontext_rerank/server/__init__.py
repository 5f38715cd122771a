"""The HTTP and MCP server. It passes on the caller's identity, and PostgreSQL authorizes it."""

from urllib.parse import urlsplit


def origin(url: str) -> str:
    """Return a URL's origin as a browser sends it: in lower case, with no path."""
    parts = urlsplit(url.lower())
    if not (parts.scheme and parts.netloc):
        raise ValueError("it must be an origin, such as https://app.example.com")
    return f"{parts.scheme}://{parts.netloc}"
