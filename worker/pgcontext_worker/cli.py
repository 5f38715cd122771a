"""The `pgcontext-worker` command."""

import asyncio
import os
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NoReturn

import click

from . import manifest, pipe
from .errors import BadManifest, ImportFailure, InvalidRequest
from .logs import log
from .supervisor import Supervisor

PATH = click.Path(path_type=Path, readable=False)
FOLDER = click.Path(path_type=Path, file_okay=False)
REVISION = click.IntRange(1, 2**63 - 1)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pgcontext-rerank")
def commands() -> None:
    """Score text for pgcontext-rerank. The worker never connects to a database."""


@commands.command()
@click.option("--manifest", "path", type=PATH, required=True, help="The model's manifest.")
def score(path: Path) -> None:
    """Answer each envelope on standard input with one line."""
    supervisor = _load(path)
    try:
        _run(pipe.run(supervisor))
    except InvalidRequest as error:
        _fail(os.EX_DATAERR, f"invalid_request: {error}")


@commands.command("import")
@click.argument("source", metavar="MODEL")
@click.option("--out", type=FOLDER, required=True, help="Where to write the manifest.")
@click.option(
    "--precision",
    type=click.Choice(["int8", "float32"]),
    help="By default int8, unless that ranks unlike float32 on this processor.",
)
@click.option("--model", "name", help="The name in the manifest, if not MODEL.")
@click.option("--model-revision", type=REVISION, default=1)
def import_(source: str, out: Path, name: str | None, model_revision: int, **options: Any) -> None:
    """Turn a Hugging Face name or a folder into artifacts and a manifest."""
    from .importing import import_model

    def say(step: str) -> None:
        click.echo(step, err=True)

    try:
        path = import_model(
            source, out, name=name or source, revision=model_revision, say=say, **options
        )
    except (ImportFailure, BadManifest, OSError) as error:
        _fail(os.EX_CONFIG, f"cannot import: {error}")
    click.echo(path)


def _load(path: Path) -> Supervisor:
    try:
        return Supervisor(manifest.load(path))
    except BadManifest as error:
        _fail(os.EX_CONFIG, f"bad manifest {path}: {error}")


def _run(work: Coroutine[Any, Any, None]) -> None:
    def report(_: object, context: dict[str, Any]) -> None:
        log("unexpected_error", kind=type(context.get("exception")).__name__)

    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(report)  # The default prints messages.
        runner.run(work)


def _fail(status: int, message: str) -> NoReturn:
    click.echo(f"pgcontext-worker: {message}", err=True)
    sys.exit(status)


def main() -> None:
    # The adapters choose their own threads, and libraries read these on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    click.UsageError.exit_code = os.EX_USAGE
    commands(prog_name="pgcontext-worker")
