"""sentence_transformers_embedder_v1: any embedding model that library loads."""

import threading
import time
from pathlib import Path
from typing import Any

from ..frames import Vector
from ..manifest import Manifest
from . import Adapter
from .threads import lanes, run_on_threads
from .torch import batch_size, open_checked, open_with


def open_embedder(folder: Path, device: str) -> Any:
    return open_with("SentenceTransformer", folder, device)


class SentenceEmbedder(Adapter[Vector]):
    def __init__(self, manifest: Manifest) -> None:
        self._model = open_checked(manifest, open_embedder)
        self._prompts: dict[str, str] = manifest["prompts"]
        self._batch_size = batch_size(manifest)
        self._pools = lanes(1)
        # Its tokenizer is not for two threads. A question waits for one small batch at most.
        self._turn = threading.Lock()

    async def score(self, query: str, texts: list[str], deadline: float) -> list[Vector]:
        stopped = threading.Event()
        encode = self._model.encode_query if query == "query" else self._model.encode_document
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        vectors: dict[int, Vector] = {}

        def work() -> None:
            for start in range(0, len(order), self._batch_size):
                if stopped.is_set():
                    return
                owners = order[start : start + self._batch_size]
                with self._turn:
                    found = encode(
                        [texts[index] for index in owners],
                        prompt=self._prompts[query],
                        batch_size=len(owners),
                        normalize_embeddings=True,
                    )
                vectors.update(zip(owners, found.tolist(), strict=True))
                time.sleep(0)  # Lets a waiting question take the lock.

        await run_on_threads(self._pools[query], work, 1, stopped.set)
        return [vectors[index] for index in range(len(texts))]

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


load = SentenceEmbedder
