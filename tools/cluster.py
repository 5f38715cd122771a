"""Throwaway PostgreSQL clusters, for the demo, the benchmarks and the tests."""

import grp
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

ROOT = Path(__file__).resolve().parent.parent
# initdb refuses to run as root.
ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
GROUP = grp.getgrgid(ACCOUNT.pw_gid).gr_name


def as_server_account() -> dict[str, Any]:
    """Arguments for subprocess."""
    if os.geteuid() != 0:
        return {}
    return {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}


def installed_servers() -> list[Path]:
    """The pg_config of each Debian-style server that has PL/Python, oldest first."""
    libraries = Path("/usr/lib/postgresql").glob("*/lib/plpython3.so")
    return sorted(path.parent.parent / "bin/pg_config" for path in libraries)


def default_pg_config() -> Path:
    servers = installed_servers()
    return Path(os.environ.get("PG_CONFIG") or (servers[-1] if servers else "pg_config"))


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder for the server's account alone, with a path short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="pgcontext-", dir="/tmp") as name:
        os.chown(name, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        yield Path(name)


class Installation:
    """A copy of PostgreSQL with the extension in it, so that the system's stays untouched.

    PostgreSQL finds its other folders relative to its programs.
    """

    def __init__(self, folder: Path, pg_config: Path | None = None) -> None:
        asked = [str(pg_config or default_pg_config()), "--bindir", "--sharedir", "--pkglibdir"]
        originals = subprocess.check_output(asked, text=True).splitlines()
        self.bin, share, libraries = (folder / path.lstrip("/") for path in originals)
        shutil.copytree(originals[0], self.bin)
        shutil.copytree(originals[1], share, ignore=shutil.ignore_patterns("man", "pgcontext_*"))
        libraries.parent.mkdir(parents=True, exist_ok=True)
        libraries.symlink_to(originals[2])
        self.extensions = share / "extension"
        subprocess.run([sys.executable, ROOT / "extension/build.py", self.extensions], check=True)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)

    def execute(
        self, program: str, arguments: list[str], environment: dict[str, str], folder: Path
    ) -> tuple[int, str]:
        """Its exit status and its output."""
        done = subprocess.run(
            [self.bin / program, *arguments],
            env=environment | {"PATH": os.defpath},
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **as_server_account(),
        )
        return done.returncode, done.stdout

    @property
    def has_pgvector(self) -> bool:
        return (self.extensions / "vector.control").exists()


class Cluster:
    """A server that by default listens only on a Unix socket in its own folder."""

    port = 5432

    def __init__(self, installation: Installation, folder: Path) -> None:
        self.installation = installation
        self.folder = folder
        self.data = folder / "data"
        self.log = folder / "server.log"

    def run(self, program: str, *arguments: object) -> str:
        """Run one of PostgreSQL's programs as the server's account, aimed at this cluster."""
        environment = {"PGHOST": str(self.folder), "PGPORT": str(self.port), "PGUSER": "postgres"}
        status, output = self.installation.execute(
            program, [*map(str, arguments)], environment, self.folder
        )
        if status:
            raise RuntimeError(f"{program} failed:\n{output}")
        return output

    def create(self) -> None:
        options = "--username=postgres --auth=trust --encoding=UTF8 --locale=C.UTF-8 --no-sync -k"
        self.run("initdb", self.data, *options.split())

    def start(self, more_options: str = "") -> None:
        # mmap also works in a chroot, which has no /dev/shm.
        options = f"-h '' -k {self.folder} -c dynamic_shared_memory_type=mmap -c fsync=off"
        options += f" -p {self.port} {more_options}"
        self.run("pg_ctl", "start", "-D", self.data, "-l", self.log, "-o", options)

    def stop(self, mode: str = "fast") -> None:
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-D", self.data, "-m", mode)

    def dsn(self, dbname: str = "postgres", user: str = "postgres") -> str:
        return make_conninfo(host=str(self.folder), port=self.port, dbname=dbname, user=user)

    def connect(self, dbname: str = "postgres", user: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(self.dsn(dbname, user), autocommit=True)


@contextmanager
def throwaway(
    installation: Installation | None = None, *, create: bool = True
) -> Iterator[Cluster]:
    """A cluster that is deleted afterwards. With `create`, it is running."""
    with private_folder() as folder:
        cluster = Cluster(installation or Installation(folder / "postgresql"), folder)
        try:
            if create:
                cluster.create()
                cluster.start()
            yield cluster
        finally:
            cluster.stop("immediate")
