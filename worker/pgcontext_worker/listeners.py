"""Opening the sockets that `serve` listens on."""

import os
import shutil
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pgcontext_engine.workers.addresses import Address

LISTEN_BACKLOG = 1024


class CannotListen(Exception):
    pass


def server_tls(certificate: Path, key: Path | None, client_ca: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_ca)
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CannotListen(f"cannot load the TLS files: {error}") from None
    context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def listening(address: Address, group: str | None) -> Iterator[socket.socket]:
    try:
        if address.port is None:
            listener = _bind_unix(Path(address.host_or_path), group)
        else:
            family = socket.AF_INET6 if ":" in address.host_or_path else socket.AF_INET
            listener = socket.create_server((address.host_or_path, address.port), family=family)
    except (OSError, LookupError) as error:
        raise CannotListen(f"cannot listen on {address}: {error}") from None
    created = Path(address.host_or_path).stat() if address.port is None else None
    try:
        with listener:
            listener.listen(LISTEN_BACKLOG)
            yield listener
    finally:
        with suppress(OSError):  # A newer worker may have replaced the socket file.
            if created and os.path.samestat(created, Path(address.host_or_path).stat()):
                Path(address.host_or_path).unlink()


def _bind_unix(path: Path, group: str | None) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    # Nobody can connect before listen(), so the wider default mode is never exposed.
    path.chmod(0o660)
    if group:
        shutil.chown(path, group=int(group) if group.isdecimal() else group)
    return listener
