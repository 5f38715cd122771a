"""BERT-family models on ONNX Runtime: tokens in, and a logit or a vector out."""

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from .errors import BadManifest
from .windows import Tokens, Vectors, Windows


class Vocabulary:
    """The tokenizer and the embeddings. They stay outside the graph, which would copy them."""

    def __init__(
        self, tokenizer_json: bytes, embeddings: dict[str, NDArray[np.floating]], max_tokens: int
    ) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        # A text that says "[SEP]" is only text.
        self.tokenizer.encode_special_tokens = True
        self._words = embeddings["words"]
        self._positions = embeddings["positions"][:max_tokens]
        self._types = embeddings["types"]

        sample = self.tokenizer.encode("a", "a")
        first, second = (
            [place for place, owner in enumerate(sample.sequence_ids) if owner == side]
            for side in (0, 1)
        )
        ids = np.array(sample.ids)
        self._marks = ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :]
        self._text_type = min(sample.type_ids[-1], len(self._types) - 1)
        #: How many tokens of query and text fit in one pair.
        self.room = len(self._positions) - sum(map(len, self._marks))

    def encode(self, text: str) -> tokenizers.Encoding:
        # The batch call, unlike encode(), lets other threads run meanwhile.
        return self.tokenizer.encode_batch([text], add_special_tokens=False)[0]

    def tokens(self, text: str) -> Tokens:
        (encoding,) = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, dtype=np.int64)

    def embed(self, tokens: Tokens) -> Vectors:
        vectors: Vectors = self._words[tokens].astype(np.float32, copy=False)
        return vectors

    def pair(self, query: Tokens, text: Tokens) -> Vectors:
        """The graph's input for a pair that fits."""
        opening, middle, closing = self._marks
        vectors = self.embed(np.concatenate([opening, query, middle, text, closing]))
        text_start = len(opening) + len(query) + len(middle)
        vectors += self._positions[: len(vectors)]
        vectors[:text_start] += self._types[0]
        vectors[text_start:] += self._types[self._text_type]
        return vectors

    def single(self, text: Tokens) -> Vectors:
        """The graph's input for one text, cut to fit."""
        opening, _, closing = self._marks
        fits = len(self._positions) - len(opening) - len(closing)
        vectors = self.embed(np.concatenate([opening, text[:fits], closing]))
        vectors += self._positions[: len(vectors)]
        vectors += self._types[0]
        return vectors


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Each run takes one thread: pairs side by side use the cores better than a shared pair."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The graph is already fused, and the optimizer would put back its slower layer norm.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for every length.
    options.enable_cpu_mem_arena = False  # It keeps more than malloc does, and is no faster.
    options.log_severity_level = 4
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    session._model_bytes = None  # A second copy of the weights, kept only for that fallback.
    return session


class Encoder:
    def __init__(
        self, graph: bytes, vocabulary: Vocabulary, max_windows: int, instruction: str = ""
    ) -> None:
        self.vocabulary = vocabulary
        self._session = open_session(graph)
        self._instruction = instruction
        preamble = len(vocabulary.tokens(instruction.rstrip()))
        if preamble > vocabulary.room * 3 // 8:  # A query may be cut to half the room.
            raise BadManifest(
                "the instruction leaves no room for a query: shorten it, or give --device cpu"
            )
        self._windows = Windows(vocabulary.embed, vocabulary.room, max_windows, preamble)

    def query(self, text: str) -> Tokens:
        return self.vocabulary.tokens(self._instruction + text)

    def logit(self, query: Tokens, text: str, run: onnxruntime.RunOptions | None = None) -> float:
        """One unpadded pair per run, so that no score depends on its neighbours."""
        encoding = self.vocabulary.encode(text)
        tokens = np.array(encoding.ids, dtype=np.int64)
        query_length, parts = self._windows.plan(query, text, tokens, lambda: encoding.offsets)
        pairs = (self.vocabulary.pair(query[:query_length], tokens[part]) for part in parts)
        return float(np.max([self._session.run(None, {"pair": pair}, run)[0] for pair in pairs]))


class Embedder:
    def __init__(self, graph: bytes, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._session = open_session(graph)

    def vector(self, text: str, run: onnxruntime.RunOptions | None = None) -> Vectors:
        """Of length one. One unpadded text per run, so that none depends on its neighbours."""
        tokens = self.vocabulary.tokens(text)
        pooled = self._session.run(None, {"pair": self.vocabulary.single(tokens)}, run)[0].ravel()
        unit: Vectors = pooled / np.linalg.norm(pooled)
        return unit
