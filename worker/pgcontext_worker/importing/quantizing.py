"""Calibrating the int8 graph, and checking it against float32 on this processor.

Both use texts written for the purpose, and neither sees the other's.
"""

import json
from collections.abc import Iterator
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from ..encoder import CrossEncoder, Embedder, Vocabulary, open_session
from ..windows import Vectors
from .graph import Graph
from .network import Network
from .nodes import Nodes
from .products import Channels, FloatProducts

# As shares of the spread of float32's logits.
MAX_TYPICAL_ERROR = 0.05
MAX_WORST_ERROR = 0.25
# Between an embedding model's vectors in int8 and in float32.
LEAST_COSINE = 0.995


def samples(purpose: str) -> list[list[str]]:
    """Queries, each with the text that answers it."""
    found: list[list[str]] = json.loads(files(__package__).joinpath("samples.json").read_bytes())[
        purpose
    ]
    return found


def calibrate(network: Network, vocabulary: Vocabulary, *, embeds: bool) -> dict[str, Channels]:
    products = FloatProducts(Nodes())
    graph = Graph(network, products)
    session = open_session(graph.serialize(list(products.inputs.values())))
    summaries: list[list[Vectors]] = [[] for _ in products.inputs]
    lengths = []
    for pair in _calibration_inputs(vocabulary, as_pairs=not embeds):
        lengths.append(len(pair))
        for summary, (seen,) in zip(summaries, session.run(None, {"pair": pair})[1:], strict=True):
            summary.append(np.stack([seen.mean(axis=0), seen.min(axis=0), seen.max(axis=0)]))
    calibration = {}
    for place, summary in zip(products.inputs, summaries, strict=True):
        means, lows, highs = np.stack(summary, axis=1)
        mean = np.average(means, axis=0, weights=lengths).astype(np.float32)
        reach = np.maximum(highs.max(axis=0) - mean, mean - lows.min(axis=0))
        calibration[place] = Channels(mean, reach)
    return calibration


def _calibration_inputs(vocabulary: Vocabulary, *, as_pairs: bool) -> Iterator[Vectors]:
    """Right answers, wrong ones, buried ones, and random words for the rest of the vocabulary."""
    random = np.random.default_rng(0)
    pairs = [[vocabulary.tokens(side) for side in pair] for pair in samples("calibration")]
    for query, answer in pairs:
        others = [pairs[index][1] for index in random.permutation(len(pairs))[:4]]
        noise = random.integers(vocabulary.tokenizer.get_vocab_size(), size=80)
        query = query[: vocabulary.budget // 2]
        buried = np.concatenate([*others[1:], answer])
        if as_pairs:
            for text in (answer, others[0], buried, noise):
                yield vocabulary.pair(query, text[: vocabulary.budget - len(query)])
        else:
            yield from map(vocabulary.single, (query, answer, buried, noise))


def check_logits(encoder: CrossEncoder) -> NDArray[np.float64]:
    """Each check query against each check text, and against all of them joined."""
    queries, texts = zip(*samples("check"), strict=True)
    texts = (*texts, " ".join(texts))
    tokens = map(encoder.query, queries)
    return np.array([[encoder.logit(query, text) for text in texts] for query in tokens])


def check_vectors(embedder: Embedder) -> NDArray[np.float64]:
    """Of each check query and text, and of all the texts joined."""
    queries, texts = zip(*samples("check"), strict=True)
    return np.array([embedder.vector(each) for each in (*queries, *texts, " ".join(texts))])


def ranks_alike(found: NDArray[np.float64], exact: NDArray[np.float64]) -> bool:
    errors, spread = np.abs(found - exact), exact.std()
    typical = np.sqrt(np.square(errors).mean())
    return bool(typical <= MAX_TYPICAL_ERROR * spread and errors.max() <= MAX_WORST_ERROR * spread)
