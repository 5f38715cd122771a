"""Where a worker listens, and how to start one."""

import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgcontext_engine.workers.addresses import Address

from .processes import START_TIMEOUT, PrivateWorker


@dataclass(frozen=True)
class Worker:
    """A `pgcontext-worker serve` at unix:PATH or tcp:HOST:PORT.

    Each call makes its own connection, so threads and tasks may share one Worker. Name a
    `model` if it serves several. Any host but loopback requires `tls`.
    """

    address: str
    model: str | None = None
    model_revision: int | None = None
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not (Address.parse(self.address).is_local or self.tls):
            raise ValueError("an address beyond loopback needs tls")

    @classmethod
    @contextmanager
    def spawn(
        cls, manifest: str | os.PathLike[str], start_timeout: float = START_TIMEOUT
    ) -> Iterator["Worker"]:
        """Run a private worker for the length of a `with` block. Blocks until it is ready."""
        with closing(PrivateWorker(Path(manifest), start_timeout)) as private:
            yield cls(private.address)
