"""What people build today: bm25s, sentence-transformers, reciprocal rank, and a cross-encoder.

Each is at its defaults, and all of it is in memory, with no database and no policy.
"""

from collections import defaultdict

import bm25s
import numpy as np
import Stemmer
from sentence_transformers import CrossEncoder, SentenceTransformer

from tools import models

from .data import Data

BRANCH_DEPTH, RERANK_DEPTH, FUSION_K = 100, 20, 60


class UsualStack:
    def __init__(self, data: Data) -> None:
        self._keys = list(data.corpus)
        self._texts = [data.text(key) for key in self._keys]
        self._words = {"stemmer": Stemmer.Stemmer("english"), "show_progress": False}
        self._index = bm25s.BM25()
        self._index.index(bm25s.tokenize(self._texts, **self._words), show_progress=False)
        self._embedder = SentenceTransformer(models.EMBEDDER)
        self._reranker = CrossEncoder(models.MINILM)
        self._vectors = self._embedder.encode(self._texts)

    def search(self, question: str) -> list[str]:
        asked = bm25s.tokenize(question, **self._words)
        (by_words,), _ = self._index.retrieve(asked, k=BRANCH_DEPTH, show_progress=False)
        by_vector = np.argsort(-(self._vectors @ self._embedder.encode(question)))[:BRANCH_DEPTH]
        fused: dict[int, float] = defaultdict(float)
        for ranking in (by_words, by_vector):
            for rank, row in enumerate(ranking.tolist(), 1):
                fused[row] += 1 / (FUSION_K + rank)
        best = sorted(fused, key=lambda row: -fused[row])[:RERANK_DEPTH]
        scores = self._reranker.predict([(question, self._texts[row]) for row in best])
        return [self._keys[best[index]] for index in np.argsort(-scores)]
