"""Options and database connections that the commands share."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import psycopg

from pgcontext_engine import limits
from pgcontext_engine.sources import catalog

from ..backends import Backend
from ..backends.extension import ExtensionBackend
from ..backends.standalone import config_file, entries
from ..backends.standalone.backend import StandaloneBackend
from ..database.identity import Identity, role_name
from ..database.session import ClientSession
from ..errors import WITHOUT_EXTENSION, InvalidArgument, NotFound, RerankError, translated

SECONDS_BETWEEN_LINES = 5
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXTENSION = "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pgcontext_rerank'"

role_option = click.option(
    "--role", type=role_name, metavar="ROLE", help="Act as this role, not the login role."
)
tenant_option = click.option("--tenant", help="The tenant, for a search that has a tenant column.")
setting_option = click.option(
    "--setting",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda _, __, given: dict(map(_name_and_value, given)),
    help="A setting for policies to read. Repeatable.",
)
dsn_option = click.option(
    "--dsn", default="", help="A connection string. By default, libpq's PG* variables apply."
)
config_option = click.option(
    "--config", type=FILE, help="A TOML file of searches, to run without the extension."
)


def identity_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options --role, --tenant and --setting."""
    return role_option(tenant_option(setting_option(command)))


def json_object(text: str, option: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        raise click.BadParameter("it must be a JSON object", param_hint=option) from None


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise click.BadParameter("write it as NAME=VALUE, such as app.user_id=42")
    return name.strip(), value


def connect(dsn: str) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(dsn, autocommit=True, client_encoding="utf8", prepare_threshold=None)
    except psycopg.ProgrammingError:  # Its message would show the password.
        raise click.BadParameter("it is not a connection string", param_hint="--dsn") from None


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the work done and the total. Without a terminal, it prints a line now and then."""
    from rich.console import Console  # A search needs no progress bar, and should start quickly.
    from rich.progress import Progress

    console, next_line_at = Console(stderr=True), time.monotonic() + SECONDS_BETWEEN_LINES
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)

        def update(done: int, total: int) -> None:
            nonlocal next_line_at
            bar.update(task, completed=done, total=total)
            if bar.disable and time.monotonic() > next_line_at:
                next_line_at = time.monotonic() + SECONDS_BETWEEN_LINES
                click.echo(f"{title}: {done} of {total}", err=True)

        yield update


def read_config(path: Path | None) -> StandaloneBackend | None:
    return config_file.load(path) if path else None


def backend_for_tables(
    names: Iterable[str], settings: Mapping[str, Any] = {}, max_rows: int = limits.BRANCH_ROWS
) -> StandaloneBackend:
    """Return a search of each table, under the table's name."""
    searches = [
        entries.search(None, {"source_table": each, **settings}, Path.cwd()) for each in names
    ]
    return StandaloneBackend(searches, max_rows)


@contextmanager
def open_backend(
    dsn: str,
    identity: Identity | None,
    standalone: Backend | None,
    name: str | None = None,
    as_table: Callable[[list[str]], Backend] = backend_for_tables,
) -> Iterator[tuple[psycopg.Connection[Any], ClientSession, Backend]]:
    """Yield a connection, a session on it that acts as `identity`, and by default the extension.

    If `name` is no search of the extension's, but is a table, the backend searches that.
    """
    with connect(dsn) as connection:
        session = ClientSession.on(connection, identity)
        if standalone is None:
            (installed,) = connection.execute(EXTENSION).fetchone() or [None]
            if name and _is_only_a_table(session, name, installed):
                standalone = as_table([name])
            elif name and installed is None:
                raise click.ClickException(
                    f'Database {connection.info.dbname} has no table "{name}" on the search path, '
                    "and lacks the extension. For a search that a file defines, give --config."
                )
            else:
                _require_extension(installed)
        yield connection, session, standalone or ExtensionBackend()


def _is_only_a_table(session: ClientSession, name: str, extension: str | None) -> bool:
    try:
        with translated():
            catalog.find_table(session, name)
    except (NotFound, InvalidArgument):
        return False
    if extension is None:
        return True
    try:
        ExtensionBackend().describe(session, name)
    except NotFound:
        return True
    except RerankError:
        pass  # The call itself will say what is wrong.
    return False


def _require_extension(installed: str | None) -> None:
    from importlib.metadata import version  # It is slow to import.

    if installed is None:
        raise click.ClickException(f"The database lacks the extension. {WITHOUT_EXTENSION}")
    if installed != (expected := version("pgcontext-rerank")):
        raise click.ClickException(
            f"The database has extension {installed}, not {expected}. Run `pgcontext-rerank doctor`."
        )
