"""Importing any other model, for the sentence-transformers adapter."""

import importlib.util
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import manifest
from ..adapters.torch import INSTALL_ADVICE, SUFFIXES, open_model
from ..errors import ImportFailure
from .checkpoint import EXPORT_FOLDERS, weight_files

FOLDER = "sentence-transformers"


def require_extra() -> None:
    if not importlib.util.find_spec("sentence_transformers"):
        raise ImportFailure(f"this model or device needs sentence-transformers: {INSTALL_ADVICE}")


def convert(source: Path, output: Path, say: Callable[[str], None]) -> dict[str, Any]:
    """Copy the model's data files, and return the manifest's fields for them."""
    weight_files(source)
    files = []
    for path in sorted(source.rglob("*")):
        relative = path.relative_to(source)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if path.suffix in SUFFIXES and not is_hidden and relative.parts[0] not in EXPORT_FOLDERS:
            copy = output / FOLDER / relative
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            _, size, sha256 = manifest.describe_artifact(copy).values()
            files.append(
                {"path": copy.relative_to(output).as_posix(), "bytes": size, "sha256": sha256}
            )
    say("Loading it with sentence-transformers")
    # The library fills weights that the files lack with random numbers, and only warns.
    first, second = (open_model(output / FOLDER, "cpu").predict(("a", "b")) for _ in range(2))
    if not abs(first - second) < 1e-4:
        raise ImportFailure("the model has no trained scoring head: is it an embedding model?")
    return {"files": files}
