"""`import`: from a model's published files to artifacts and a manifest."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import manifest
from ..errors import ImportFailure
from . import checkpoint, embedding_models, fast_path, general_path
from .embedding_models import EmbeddingModel

MAX_WINDOWS = 4
Say = Callable[[str], None]


@dataclass(frozen=True)
class Wishes:
    precision: str | None
    device: str | None
    instruction: str | None
    prompts: dict[str, str]


def import_model(
    source: str, output: Path, name: str, revision: int, wishes: Wishes, say: Say
) -> Path:
    """Returns the manifest's path. A failure leaves what was in `output` as it was."""
    say(f"Fetching {source}")
    folder = checkpoint.locate(source, weights=False)
    if folder.resolve() == output.resolve():
        raise ImportFailure("--out is the model's own folder, whose files it could overwrite")
    embedding = embedding_models.describe(folder)
    if wishes.instruction if embedding else wishes.prompts:
        raise ImportFailure("a reranker takes --instruction, and an embedding model takes prompts")
    is_fast = bool(embedding.pooling) if embedding else checkpoint.is_classifier(folder)
    is_fast &= checkpoint.has_fast_layers(folder) and not (wishes.device or wishes.instruction)
    if not is_fast:
        general_path.require_extra()
        if wishes.precision == "int8":
            raise ImportFailure("int8 is for BERT and XLM-RoBERTa models on a CPU")
    folder = checkpoint.locate(source, weights=True)

    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".import-") as name_of_staging:
        staging = Path(name_of_staging)
        convert = _convert_fast if is_fast else _convert_general
        adapter, own_fields = convert(folder, staging, embedding, wishes, say)
        if embedding:
            own_fields["prompts"] = embedding.prompts | wishes.prompts
            say(f"This is an embedding model of {own_fields['dimensions']} dimensions")
        else:
            own_fields["max_windows"] = MAX_WINDOWS
        manifest.write(staging, manifest.compose(adapter, name, revision, own_fields))
        files = [path for path in staging.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == manifest.FILE_NAME):
            target = output / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return output / manifest.FILE_NAME


def _convert_fast(
    folder: Path, staging: Path, embedding: EmbeddingModel | None, wishes: Wishes, say: Say
) -> tuple[str, dict[str, Any]]:
    try:
        fields = fast_path.convert(folder, staging, embedding, wishes.precision, say)
    except (ImportFailure, OSError):
        raise
    except Exception as error:  # The libraries that read the files each have their own.
        raise ImportFailure(f"the model's files do not fit together: {error!r}") from None
    return "onnx_embedder_v1" if embedding else "onnx_cross_encoder_v1", fields


def _convert_general(
    folder: Path, staging: Path, embedding: EmbeddingModel | None, wishes: Wishes, say: Say
) -> tuple[str, dict[str, Any]]:
    fields = {"device": wishes.device or "cpu", "files": general_path.copy(folder, staging)}
    say("Loading it with sentence-transformers")
    if embedding:
        dimensions = general_path.check_embedder(staging)
        return "sentence_transformers_embedder_v1", fields | {"dimensions": dimensions}
    general_path.check_reranker(staging)
    instruction = {"instruction": wishes.instruction} if wishes.instruction else {}
    return "sentence_transformers_v1", fields | instruction
