"""Copying the extension that this package carries into PostgreSQL's folder."""

import re
import shutil
import subprocess
from pathlib import Path

import click

BUNDLED = Path(__file__).parent / "extension"
MIN_SERVER_VERSION = 15
INSTALL_NOTHING = (
    "On a managed host, install nothing: give --text or --config to the other commands."
)


def plpython_advice(major: int) -> str:
    return (
        f"Install PL/Python on the server: postgresql-plpython3-{major} on Debian and Ubuntu, "
        f"postgresql{major}-plpython3 on Red Hat."
    )


def install(pg_config: str) -> Path:
    """Returns the folder that the files went to."""
    if not BUNDLED.is_dir():
        raise click.ClickException("An editable install carries no extension: run `make install`.")
    try:
        answer = subprocess.check_output([pg_config, "--sharedir", "--version"], text=True)
    except (OSError, subprocess.CalledProcessError):
        raise click.ClickException(
            f"Cannot run {pg_config}. Run this on the database server, and name the server's "
            f"own with --pg-config. {INSTALL_NOTHING}"
        ) from None
    share, version = answer.splitlines()
    major = int(re.findall(r"\d+", version)[0])
    if major < MIN_SERVER_VERSION:
        raise click.ClickException(
            f"{version} is too old: {MIN_SERVER_VERSION} or later is needed."
        )
    target = Path(share) / "extension"
    try:
        for path in BUNDLED.iterdir():
            shutil.copyfile(path, target / path.name).chmod(0o644)
    except OSError as error:
        raise click.ClickException(
            f"Cannot write to {target}: {error.strerror}. Run this as root, on the database server. "
            f"{INSTALL_NOTHING}"
        ) from None
    if not (target / "plpython3u.control").exists():
        click.echo(f"PL/Python is missing. {plpython_advice(major)} {INSTALL_NOTHING}", err=True)
    return target
