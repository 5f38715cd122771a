"""sentence_transformers_embedder_v1: any embedding model that the library can load."""

import threading
import time
from pathlib import Path
from typing import Any

from ..frames import Vector
from ..manifest import Manifest
from . import Adapter, size
from .threads import pools_by_purpose
from .torch import batch_size, load_model, load_verified, run_in_batches


def load_embedder(folder: Path, device: str) -> Any:
    return load_model("SentenceTransformer", folder, device)


class TorchEmbedder(Adapter[Vector]):
    def __init__(self, manifest: Manifest) -> None:
        self._model = load_verified(manifest, load_embedder)
        self._prompts: dict[str, str] = manifest["prompts"]
        self._batch_size = batch_size(manifest)
        model_limit = self._model.max_seq_length or manifest.max_tokens
        self._model.max_seq_length = min(model_limit, manifest.max_tokens)
        self._pools = pools_by_purpose(1)
        # The tokenizer is not thread-safe. A query waits for at most one small batch.
        self._lock = threading.Lock()

    async def score(self, purpose: str, texts: list[str], deadline: float) -> list[Vector]:
        encode = self._model.encode_query if purpose == "query" else self._model.encode_document

        def embed(batch: list[str]) -> list[Vector]:
            time.sleep(0)  # Let a waiting query take the lock.
            with self._lock:
                embeddings = encode(
                    batch,
                    prompt=self._prompts[purpose],
                    batch_size=len(batch),
                    normalize_embeddings=True,
                )
            return list(embeddings.tolist())

        ordered = sorted(texts, key=len, reverse=True)
        vectors = await run_in_batches(
            self._pools[purpose], embed, ordered, self._batch_size, size(purpose, texts)
        )
        return [vectors[text] for text in texts]

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
