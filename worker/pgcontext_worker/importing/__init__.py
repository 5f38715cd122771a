"""`import`: from a model's published files to artifacts and a manifest."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import manifest
from ..errors import ImportFailure
from . import checkpoint, fast_path

MAX_WINDOWS = 6


def import_model(
    source: str,
    output: Path,
    *,
    name: str,
    revision: int,
    precision: str | None,
    say: Callable[[str], None],
) -> Path:
    """Returns the manifest's path. A failure leaves what was in `output` as it was."""
    say(f"Fetching {source}")
    folder = checkpoint.locate(source)
    if not checkpoint.has_fast_path(folder):
        raise ImportFailure("only BERT and XLM-RoBERTa classifiers with a tokenizer.json import")
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".import-") as staging:
        adapter = "onnx_cross_encoder_v1"
        try:
            own_fields = fast_path.convert(folder, Path(staging), precision, say)
        except (ImportFailure, OSError):
            raise
        except Exception as error:  # The libraries that read the files each have their own.
            raise ImportFailure(f"the model's files do not fit together: {error!r}") from None
        fields = manifest.compose(
            adapter, name, revision, own_fields | {"max_windows": MAX_WINDOWS}
        )
        for path in Path(staging).iterdir():
            path.replace(output / path.name)
    return manifest.write(output, fields)
