"""Importing any other model, for the sentence-transformers adapters."""

import importlib.util
import shutil
from pathlib import Path
from typing import Any

from .. import manifest
from ..adapters.torch import DATA_SUFFIXES, INSTALL_HINT, load_reranker
from ..adapters.torch_embedder import load_embedder
from ..errors import ImportFailure
from .files import EXPORT_FOLDERS, weight_files

FOLDER = "sentence-transformers"


def require_extra(obstacle: str) -> None:
    if not importlib.util.find_spec("sentence_transformers"):
        raise ImportFailure(f"{obstacle}, so it needs sentence-transformers: {INSTALL_HINT}")


def copy(source: Path, output: Path) -> list[dict[str, Any]]:
    """Copy the model's data files, and return the manifest's list of them."""
    weight_files(source)
    files = []
    for path in sorted(source.rglob("*")):
        relative = path.relative_to(source)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if (
            path.suffix in DATA_SUFFIXES
            and not is_hidden
            and relative.parts[0] not in EXPORT_FOLDERS
        ):
            target = output / FOLDER / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
            _, size, sha256 = manifest.describe_artifact(target).values()
            files.append(
                {"path": target.relative_to(output).as_posix(), "bytes": size, "sha256": sha256}
            )
    return files


# The library fills weights that the files lack with random numbers, and only warns. So each of
# these loads the model twice.


def check_reranker(output: Path) -> None:
    first, second = (load_reranker(output / FOLDER, "cpu").predict(("a", "b")) for _ in range(2))
    if not abs(first - second) < 1e-4:
        raise ImportFailure(
            "the model has no trained scoring head, and no modules.json to make it an embedding model"
        )


def check_embedder(output: Path) -> int:
    """Returns its dimensions."""
    first, second = (load_embedder(output / FOLDER, "cpu").encode("a") for _ in range(2))
    if not abs(first - second).max() < 1e-4:
        raise ImportFailure("the model's files lack some of its weights")
    return len(first)
