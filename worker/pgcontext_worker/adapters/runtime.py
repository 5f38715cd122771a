"""Code that the ONNX Runtime adapters share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import onnxruntime
import safetensors.numpy

from ..encoder import Vocabulary
from ..errors import BadManifest
from ..manifest import Manifest
from ..windows import pair_cost
from . import Output, size
from .threads import FairThreadPool

CHARS_PER_TOKEN = 4.5
# Manifests record their model's outputs for these, so they must never change.
PROBE_QUERY = "when does the shop open"
PROBE_TEXTS = "The shop opens at nine.", "The shop sells bread.", "Owls hunt at night."


@contextmanager
def as_bad_manifest() -> Iterator[None]:
    try:
        yield
    except BadManifest:
        raise
    except Exception as error:  # Each library raises its own exceptions.
        raise BadManifest(f"cannot load the artifacts: {type(error).__name__}") from None


def load_vocabulary(manifest: Manifest) -> Vocabulary:
    embeddings = safetensors.numpy.load(manifest.artifact("embeddings"))
    return Vocabulary(manifest.artifact("tokenizer"), embeddings, manifest.max_tokens)


def check_probe(probed: list[float], recorded: list[float], tolerance: float) -> None:
    pairs = zip(probed, recorded, strict=True)
    if not all(abs(actual - expected) <= tolerance for actual, expected in pairs):
        raise BadManifest("this CPU gives different scores: run `import` on this machine")


def cost(lengths: Iterable[int], vocabulary: Vocabulary, pool: FairThreadPool) -> float:
    """Estimate the time for inputs of these lengths in characters, when they run in parallel."""
    costs = [pair_cost(min(vocabulary.budget, chars / CHARS_PER_TOKEN + 8)) for chars in lengths]
    return max(sum(costs) / pool.count, *costs)


async def run_each(
    pool: FairThreadPool,
    query: str,
    texts: list[str],
    compute: Callable[[str, onnxruntime.RunOptions], Output],
) -> list[Output]:
    run = onnxruntime.RunOptions()
    run.log_severity_level = 4

    def interrupt() -> None:
        run.terminate = True

    longest_first = sorted(texts, key=len, reverse=True)  # The threads then finish together.
    outputs = await pool.map(
        lambda text: compute(text, run), longest_first, size(query, texts), interrupt
    )
    by_text = dict(zip(longest_first, outputs, strict=True))
    return [by_text[text] for text in texts]
