"""Running BERT-family models on ONNX Runtime, to get a logit or an embedding."""

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from .errors import BadManifest
from .windows import Tokens, Vectors, WindowSelector


class Vocabulary:
    """The tokenizer and embedding tables. They stay outside the graph, which would copy them."""

    def __init__(
        self, tokenizer_json: bytes, embeddings: dict[str, NDArray[np.floating]], max_tokens: int
    ) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        # A literal "[SEP]" in a text must not become the special token.
        self.tokenizer.encode_special_tokens = True
        self._words = embeddings["words"]
        self._positions = embeddings["positions"][:max_tokens]
        self._types = embeddings["types"]

        sample = self.tokenizer.encode("a", "a")
        first, second = (
            [index for index, sequence in enumerate(sample.sequence_ids) if sequence == side]
            for side in (0, 1)
        )
        ids = np.array(sample.ids)
        self._special_ids = ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :]
        self._text_type = min(sample.type_ids[-1], len(self._types) - 1)
        #: This many tokens of query and text fit in one pair.
        self.budget = len(self._positions) - sum(map(len, self._special_ids))

    def encode(self, text: str) -> tokenizers.Encoding:
        # The batch call, unlike encode(), releases the GIL.
        return self.tokenizer.encode_batch([text], add_special_tokens=False)[0]

    def tokens(self, text: str) -> Tokens:
        (encoding,) = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, dtype=np.int64)

    def embed(self, tokens: Tokens) -> Vectors:
        vectors: Vectors = self._words[tokens].astype(np.float32, copy=False)
        return vectors

    def pair(self, query: Tokens, text: Tokens) -> Vectors:
        """Return the graph's input embeddings for a pair, which must fit the token budget."""
        prefix, separator, suffix = self._special_ids
        vectors = self.embed(np.concatenate([prefix, query, separator, text, suffix]))
        text_start = len(prefix) + len(query) + len(separator)
        vectors += self._positions[: len(vectors)]
        vectors[:text_start] += self._types[0]
        vectors[text_start:] += self._types[self._text_type]
        return vectors

    def single(self, text: Tokens) -> Vectors:
        """Return the graph's input embeddings for one text, truncated to fit."""
        prefix, _, suffix = self._special_ids
        budget = len(self._positions) - len(prefix) - len(suffix)
        vectors = self.embed(np.concatenate([prefix, text[:budget], suffix]))
        vectors += self._positions[: len(vectors)]
        vectors += self._types[0]
        return vectors


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Open a single-threaded session. Running one pair per core beats splitting each pair."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The graph is already fused, and the optimizer would put back its slower layer norm.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would cache a plan for every input length.
    options.enable_cpu_mem_arena = False  # It holds more memory than malloc, and is no faster.
    options.log_severity_level = 4
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    session._model_bytes = None  # This copy of the weights is only for that fallback.
    return session


class CrossEncoder:
    def __init__(
        self, graph: bytes, vocabulary: Vocabulary, max_windows: int, instruction: str = ""
    ) -> None:
        self.vocabulary = vocabulary
        self._session = open_session(graph)
        self._instruction = instruction
        prefix_len = len(vocabulary.tokens(instruction.rstrip()))
        if prefix_len > vocabulary.budget * 3 // 8:  # A query may get only half the budget.
            raise BadManifest(
                "the instruction leaves no room for a query: shorten it, or give --device cpu"
            )
        self._windows = WindowSelector(vocabulary.embed, vocabulary.budget, max_windows, prefix_len)

    def query(self, text: str) -> Tokens:
        return self.vocabulary.tokens(self._instruction + text)

    def logit(self, query: Tokens, text: str, run: onnxruntime.RunOptions | None = None) -> float:
        """Return the best window's logit. Pairs run unbatched, so no score depends on another."""
        encoding = self.vocabulary.encode(text)
        tokens = np.array(encoding.ids, dtype=np.int64)
        query_length, windows = self._windows.plan(query, text, tokens, lambda: encoding.offsets)
        pairs = (self.vocabulary.pair(query[:query_length], tokens[window]) for window in windows)
        return float(np.max([self._session.run(None, {"pair": pair}, run)[0] for pair in pairs]))


class Embedder:
    def __init__(self, graph: bytes, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._session = open_session(graph)

    def vector(self, text: str, run: onnxruntime.RunOptions | None = None) -> Vectors:
        """Return the text's unit vector. Texts run unbatched, so no vector depends on another."""
        tokens = self.vocabulary.tokens(text)
        pooled = self._session.run(None, {"pair": self.vocabulary.single(tokens)}, run)[0].ravel()
        normalized: Vectors = pooled / np.linalg.norm(pooled)
        return normalized
