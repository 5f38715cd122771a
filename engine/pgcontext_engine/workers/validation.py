"""Validating a model's addresses, TLS files, name and revision."""

from .. import limits, values
from ..definitions import TlsFiles
from ..errors import invalid
from .addresses import Address


def tls_files(authority: str | None, certificate: str | None, key: str | None) -> TlsFiles | None:
    if authority and certificate:
        return TlsFiles(authority, certificate, key)
    if authority or certificate or key:
        raise invalid(
            "TLS needs tls_ca_file and tls_cert_file", "Workers ask for a client certificate."
        )
    return None


def addresses(given: list[object], tls: TlsFiles | None) -> list[str]:
    return [_address(each, tls) for each in values.array(given, "addresses", limits.ADDRESSES)]


def check_identity(model: object, revision: object) -> None:
    if model is not None:
        values.name(model, "model")
    if revision is not None:
        values.integer(revision, "model_revision")


def _address(given: object, tls: TlsFiles | None) -> str:
    text = values.name(given, "address")
    malformed = invalid(
        "address is neither unix:/PATH nor tcp:HOST:PORT",
        f"A socket's path is absolute, and at most {limits.SOCKET_PATH_BYTES} bytes.",
    )
    try:
        address = Address.parse(text)
    except ValueError:
        raise malformed from None
    path = address.host_or_path
    is_path = path.startswith("/") and values.byte_length(path) <= limits.SOCKET_PATH_BYTES
    if not (is_path if address.port is None else address.port):
        raise malformed
    if not (address.is_local or tls):
        raise invalid(
            "an address beyond loopback needs TLS",
            "Give tls_ca_file, tls_cert_file and tls_key_file.",
        )
    return text
