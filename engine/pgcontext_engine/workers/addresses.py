"""The socket addresses of workers."""

from typing import NamedTuple


class Address(NamedTuple):
    """A Unix socket's path, or a TCP host and port."""

    host_or_path: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        scheme, _, host_or_path = text.partition(":")
        host, _, port = host_or_path.rpartition(":")
        if scheme == "unix" and host_or_path:
            return cls(host_or_path)
        if scheme == "tcp" and host and port.isdecimal() and len(port) < 6 and int(port) < 65536:
            return cls(host.removeprefix("[").removesuffix("]"), int(port))
        raise ValueError("it must be unix:PATH or tcp:HOST:PORT")

    def __str__(self) -> str:
        name = self.host_or_path
        if self.port is None:
            return f"unix:{name}"
        return f"tcp:[{name}]:{self.port}" if ":" in name else f"tcp:{name}:{self.port}"

    @property
    def is_local(self) -> bool:
        return self.port is None or is_loopback(self.host_or_path)


def is_loopback(host: str) -> bool:
    import ipaddress  # Imported lazily, since Unix sockets do not need it.

    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
