"""A Citus coordinator with two workers, on loopback."""

import socket
from contextlib import ExitStack, contextmanager

from tools.cluster import throwaway

OPTIONS = "-h 127.0.0.1 -c shared_preload_libraries=citus -c citus.enable_statistics_collection=off"
OPTIONS += " -c wal_level=logical"


@contextmanager
def citus_nodes(installation):
    """Yields the coordinator, and then the workers."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(throwaway(installation, create=False)) for _ in range(3)]
        for node in nodes:
            with socket.create_server(("127.0.0.1", 0)) as free:
                node.port = free.getsockname()[1]
            node.create()
            node.start(OPTIONS)
            with node.connect() as admin:
                admin.execute("CREATE EXTENSION citus")
        with nodes[0].connect() as admin:
            admin.execute("SELECT citus_set_coordinator_host('127.0.0.1', %s)", [nodes[0].port])
            for node in nodes[1:]:
                admin.execute("SELECT citus_add_node('127.0.0.1', %s)", [node.port])
        yield nodes
