"""Where a worker listens."""

from typing import NamedTuple


class Address(NamedTuple):
    """A path, or a host with its port."""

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
        host = f"[{self.host_or_path}]" if ":" in self.host_or_path else self.host_or_path
        return f"unix:{self.host_or_path}" if self.port is None else f"tcp:{host}:{self.port}"

    @property
    def is_local(self) -> bool:
        return self.port is None or is_loopback(self.host_or_path)


def is_loopback(host: str) -> bool:
    import ipaddress  # A backend that uses a Unix socket need not pay for it.

    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
