"""The HTTP and MCP server. It passes on the caller's identity, and PostgreSQL authorizes it."""

from urllib.parse import urlsplit


def origin(url: str) -> str:
    """Return a URL's origin as a browser sends it: in lower case, with no path or default port."""
    parts = urlsplit(url.lower())
    if not (parts.scheme and parts.netloc):
        raise ValueError("it must be an origin, such as https://app.example.com")
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"
