"""The pairs of models that `init --models` names, and the user's cache of them.

An index records only a preset's name. So a database can never choose a path or a download.
"""

import os
import platform
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .errors import NotReady, WorkerError
from .worker import WORKER, require_unix


class PinnedModel(NamedTuple):
    #: Its name on Hugging Face.
    name: str
    commit: str
    megabytes: int
    licence: str = "Apache-2.0"


class Preset(NamedTuple):
    embedder: PinnedModel
    reranker: PinnedModel
    dimensions: int


# Indexes hold the embedders' vectors, so never change one: add another preset.
PRESETS = {
    "english": Preset(
        PinnedModel(
            "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 92
        ),
        PinnedModel(
            "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a", 92
        ),
        384,
    ),
    "multilingual": Preset(
        PinnedModel(
            "ibm-granite/granite-embedding-97m-multilingual-r2",
            "d0638e6c9b1f30388df3fd3187951b547c422883",
            220,
        ),
        PinnedModel(
            "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
            "1427fd652930e4ba29e8149678df786c240d8825",
            490,
        ),
        384,
    ),
}
#: In place of a name, this takes the preset out of an index.
NONE = "none"


def get(name: str) -> Preset:
    if name not in PRESETS:
        raise NotReady(
            "the index names models that this release lacks", "Upgrade pgcontext-rerank."
        )
    return PRESETS[name]


def folder(model: PinnedModel) -> Path:
    from platformdirs import user_cache_path

    # `import` chooses arithmetic to suit the processor, and several machines may share a home folder.
    name = f"{model.name.rpartition('/')[2]}-{model.commit[:8]}-{_processor()}"
    return user_cache_path("pgcontext-rerank") / name


def manifest(model: PinnedModel) -> Path:
    """Return the model's manifest, and first download and import the model unless it is in the cache."""
    require_unix()
    path = folder(model) / "manifest.json"
    if not path.exists():  # `import` writes it last.
        _import(model, path)
    return path


def _import(model: PinnedModel, path: Path) -> None:
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / "lock"):
            if path.exists():
                return
            print(
                f"Getting {model.name} from Hugging Face: {model.megabytes} MB, under {model.licence}."
                f" It will be kept in {path.parent}",
                file=sys.stderr,
                flush=True,
            )
            done = subprocess.run(
                [*WORKER, "import", model.name, f"--commit={model.commit}", f"--out={path.parent}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={
                    name: value for name, value in os.environ.items() if not name.startswith("PG")
                },
            )
    except OSError as error:
        message = f"cannot write to {path.parent}: {error.strerror}. Set XDG_CACHE_HOME to a folder of your own"
        raise WorkerError(message) from None
    if done.returncode:
        raise WorkerError(f"{model.name} could not be imported; see standard error")


def _processor() -> str:
    features = ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((each for each in lines if each.startswith(("flags", "Features"))), "")
    # Other flags differ between kernels and hypervisors, and do not change the arithmetic.
    used = sorted(
        each for each in features.split() if each.startswith(("avx", "amx", "asimd", "i8mm", "sve"))
    )
    return f"{platform.machine()}-{zlib.crc32(' '.join(used).encode()):08x}"
