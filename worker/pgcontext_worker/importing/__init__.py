"""`import`: from a model's published files to artifacts and a manifest."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import manifest
from ..errors import ImportFailure
from . import checkpoint, fast_path, general_path

MAX_WINDOWS = 4


def import_model(
    source: str,
    output: Path,
    *,
    name: str,
    revision: int,
    precision: str | None,
    device: str | None,
    instruction: str | None,
    say: Callable[[str], None],
) -> Path:
    """Returns the manifest's path. A failure leaves what was in `output` as it was."""
    say(f"Fetching {source}")
    folder = checkpoint.locate(source, weights=False)
    if folder.resolve() == output.resolve():
        raise ImportFailure("--out is the model's own folder, whose files it could overwrite")
    is_fast = checkpoint.has_fast_path(folder) and not device and not instruction
    if not is_fast:
        general_path.require_extra()
        if precision == "int8":
            raise ImportFailure("int8 is for BERT and XLM-RoBERTa classifiers on a CPU")
    folder = checkpoint.locate(source, weights=True)

    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".import-") as name_of_staging:
        staging = Path(name_of_staging)
        own_fields: dict[str, Any] = {"max_windows": MAX_WINDOWS}
        if is_fast:
            adapter = "onnx_cross_encoder_v1"
            own_fields |= _convert_fast(folder, staging, precision, say)
        else:
            adapter = "sentence_transformers_v1"
            own_fields |= {"device": device or "cpu"} | (
                {"instruction": instruction} if instruction else {}
            )
            own_fields |= general_path.convert(folder, staging, say)
        manifest.write(staging, manifest.compose(adapter, name, revision, own_fields))
        files = [path for path in staging.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == manifest.FILE_NAME):
            target = output / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return output / manifest.FILE_NAME


def _convert_fast(
    folder: Path, staging: Path, precision: str | None, say: Callable[[str], None]
) -> dict[str, Any]:
    try:
        return fast_path.convert(folder, staging, precision, say)
    except (ImportFailure, OSError):
        raise
    except Exception as error:  # The libraries that read the files each have their own.
        raise ImportFailure(f"the model's files do not fit together: {error!r}") from None
