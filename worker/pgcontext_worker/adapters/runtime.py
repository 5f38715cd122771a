"""What the adapters on ONNX Runtime share: loading checked artifacts, and running texts."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import onnxruntime

from ..encoder import Vocabulary
from ..errors import BadManifest
from ..manifest import Manifest
from . import Output
from .threads import run_on_threads

CHARS_PER_TOKEN = 4.5


@contextmanager
def loading() -> Iterator[None]:
    try:
        yield
    except BadManifest:
        raise
    except Exception as error:  # Each library has its own kinds.
        raise BadManifest(f"the artifacts do not load: {type(error).__name__}") from None


def load_vocabulary(manifest: Manifest) -> Vocabulary:
    return Vocabulary.from_bytes(manifest.artifact("tokenizer"), manifest.artifact("embeddings"))


def require_alike(probed: list[float], recorded: list[float], tolerance: float) -> None:
    pairs = zip(probed, recorded, strict=True)
    if not all(abs(found - expected) <= tolerance for found, expected in pairs):
        raise BadManifest("this processor gives other scores: run `import` on this machine")


async def run_each(
    pool: ThreadPoolExecutor,
    threads: int,
    texts: list[str],
    compute: Callable[[str, onnxruntime.RunOptions], Output],
) -> list[Output]:
    # Longest first, so that the threads finish together.
    waiting = deque(sorted(range(len(texts)), key=lambda index: -len(texts[index])))
    outputs: dict[int, Output] = {}
    run = onnxruntime.RunOptions()
    run.log_severity_level = 4

    def work() -> None:
        while True:
            try:
                index = waiting.popleft()
            except IndexError:
                return
            outputs[index] = compute(texts[index], run)

    def stop() -> None:
        waiting.clear()
        run.terminate = True

    await run_on_threads(pool, work, min(threads, len(texts)), stop)
    return [outputs[index] for index in range(len(texts))]
