"""What the adapters on ONNX Runtime share: loading checked artifacts, and running texts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import onnxruntime
import safetensors.numpy

from ..encoder import Vocabulary
from ..errors import BadManifest
from ..manifest import Manifest
from . import Output, size
from .threads import Threads

CHARS_PER_TOKEN = 4.5
# Manifests record what their model makes of these, so they must never change.
PROBE_QUERY = "when does the shop open"
PROBE_TEXTS = "The shop opens at nine.", "The shop sells bread.", "Owls hunt at night."


@contextmanager
def loading() -> Iterator[None]:
    try:
        yield
    except BadManifest:
        raise
    except Exception as error:  # Each library has its own kinds.
        raise BadManifest(f"the artifacts do not load: {type(error).__name__}") from None


def load_vocabulary(manifest: Manifest) -> Vocabulary:
    embeddings = safetensors.numpy.load(manifest.artifact("embeddings"))
    return Vocabulary(manifest.artifact("tokenizer"), embeddings, manifest.max_tokens)


def require_alike(probed: list[float], recorded: list[float], tolerance: float) -> None:
    pairs = zip(probed, recorded, strict=True)
    if not all(abs(found - expected) <= tolerance for found, expected in pairs):
        raise BadManifest("this processor gives other scores: run `import` on this machine")


async def run_each(
    threads: Threads,
    query: str,
    texts: list[str],
    compute: Callable[[str, onnxruntime.RunOptions], Output],
) -> list[Output]:
    run = onnxruntime.RunOptions()
    run.log_severity_level = 4

    def interrupt() -> None:
        run.terminate = True

    longest_first = sorted(texts, key=len, reverse=True)  # So that the threads finish together.
    outputs = await threads.map(
        lambda text: compute(text, run), longest_first, size(query, texts), interrupt
    )
    by_text = dict(zip(longest_first, outputs, strict=True))
    return [by_text[text] for text in texts]
