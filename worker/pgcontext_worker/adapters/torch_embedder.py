"""sentence_transformers_embedder_v1: any embedding model that library loads."""

import threading
import time
from pathlib import Path
from typing import Any

from ..frames import Vector
from ..manifest import Manifest
from . import Adapter, size
from .threads import by_purpose
from .torch import batch_size, open_checked, open_with, run_in_batches


def open_embedder(folder: Path, device: str) -> Any:
    return open_with("SentenceTransformer", folder, device)


class SentenceEmbedder(Adapter[Vector]):
    def __init__(self, manifest: Manifest) -> None:
        self._model = open_checked(manifest, open_embedder)
        self._prompts: dict[str, str] = manifest["prompts"]
        self._batch_size = batch_size(manifest)
        longest = self._model.max_seq_length or manifest.max_tokens
        self._model.max_seq_length = min(longest, manifest.max_tokens)
        self._threads = by_purpose(1)
        # Its tokenizer is not for two threads. A question waits for one small batch at most.
        self._turn = threading.Lock()

    async def score(self, purpose: str, texts: list[str], deadline: float) -> list[Vector]:
        encode = self._model.encode_query if purpose == "query" else self._model.encode_document

        def embed(batch: list[str]) -> list[Vector]:
            time.sleep(0)  # Lets a waiting question take the lock.
            with self._turn:
                found = encode(
                    batch,
                    prompt=self._prompts[purpose],
                    batch_size=len(batch),
                    normalize_embeddings=True,
                )
            return list(found.tolist())

        ordered = sorted(texts, key=len, reverse=True)
        vectors = await run_in_batches(
            self._threads[purpose], embed, ordered, self._batch_size, size(purpose, texts)
        )
        return [vectors[text] for text in texts]

    async def close(self) -> None:
        for threads in self._threads.values():
            threads.close()


load = SentenceEmbedder
