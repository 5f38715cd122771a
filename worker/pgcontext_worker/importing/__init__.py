"""`import`: from a model's published files to artifacts and a manifest."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import manifest
from ..errors import BadManifest, ImportFailure
from . import fast_path, files, general_path, pipelines
from .pipelines import Pipeline

MAX_WINDOWS = 4
STAGING = ".import-"
Say = Callable[[str], None]


@dataclass(frozen=True)
class Wishes:
    precision: str | None
    device: str | None
    instruction: str | None
    max_tokens: int | None
    prompts: dict[str, str]


def import_model(
    source: str, output: Path, name: str, revision: int, wishes: Wishes, say: Say
) -> Path:
    """Returns the manifest's path. A failure leaves what was in `output` as it was."""
    say(f"Fetching {source}")
    folder = files.locate(source, weights=False)
    if folder.resolve() == output.resolve():
        raise ImportFailure("--out is the model's own folder, whose files it could overwrite")
    with _reading():
        pipeline = pipelines.describe(folder)
        obstacle = "--device is given" if wishes.device else pipeline.obstacle()
    if wishes.instruction if pipeline.embeds else wishes.prompts:
        raise ImportFailure("a reranker takes --instruction, and an embedding model takes prompts")
    if obstacle:
        general_path.require_extra(obstacle)
        if wishes.precision == "int8":
            raise ImportFailure(f"{obstacle}, so it cannot run in int8")
        say(f"It will run through sentence-transformers, because {obstacle}")
    files.locate(source, weights=True)

    with _staging(output) as staging:
        convert = _convert_general if obstacle else _convert_fast
        adapter, own_fields = convert(pipeline, staging, wishes, say)
        if wishes.max_tokens:
            own_fields["max_tokens"] = wishes.max_tokens
        if pipeline.embeds:
            own_fields["prompts"] = pipeline.prompts | wishes.prompts
            say(f"This is an embedding model of {own_fields['dimensions']} dimensions")
        else:
            own_fields["max_windows"] = MAX_WINDOWS
        manifest.write(staging, manifest.compose(adapter, name, revision, own_fields))
        staged = [path for path in staging.rglob("*") if path.is_file()]
        for path in sorted(staged, key=lambda path: path.name == manifest.FILE_NAME):
            target = output / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return output / manifest.FILE_NAME


@contextmanager
def _staging(output: Path) -> Iterator[Path]:
    output.mkdir(parents=True, exist_ok=True)
    lock = os.open(output, os.O_RDONLY)
    try:
        with suppress(OSError):  # Without locks, a folder there may be a running import's.
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in output.glob(f"{STAGING}*"):
                shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(dir=output, prefix=STAGING) as staging:
            yield Path(staging)
    finally:
        os.close(lock)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ImportFailure, BadManifest, OSError):
        raise
    except Exception as error:  # The libraries that read the files each have their own.
        raise ImportFailure(f"the model's files do not fit together: {error!r}") from None


def _convert_fast(
    pipeline: Pipeline, staging: Path, wishes: Wishes, say: Say
) -> tuple[str, dict[str, Any]]:
    max_tokens = wishes.max_tokens or manifest.DEFAULT_MAX_TOKENS
    instruction = wishes.instruction or pipeline.instruction
    with _reading():
        fields = fast_path.convert(
            pipeline, staging, max_tokens, instruction, wishes.precision, say
        )
    if pipeline.embeds:
        return "onnx_embedder_v1", fields
    return "onnx_cross_encoder_v1", fields | ({"instruction": instruction} if instruction else {})


def _convert_general(
    pipeline: Pipeline, staging: Path, wishes: Wishes, say: Say
) -> tuple[str, dict[str, Any]]:
    copied = general_path.copy(pipeline.folder, staging)
    fields = {"device": wishes.device or "cpu", "files": copied}
    if pipeline.embeds:
        dimensions = general_path.check_embedder(staging)
        return "sentence_transformers_embedder_v1", fields | {"dimensions": dimensions}
    general_path.check_reranker(staging)
    instruction = {"instruction": wishes.instruction} if wishes.instruction else {}
    return "sentence_transformers_v1", fields | instruction
