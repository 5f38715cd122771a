"""Calibrating the int8 graph, and checking it against float32 on this CPU.

The calibration and the check use separate sets of texts, from samples.json.
"""

import json
from collections.abc import Iterator
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from ..encoder import CrossEncoder, Embedder, Vocabulary, open_session
from ..windows import Vectors
from .builder import GraphBuilder
from .graph import EncoderGraph
from .network import Network
from .ops import ChannelStats, Float32Ops

# These are fractions of the standard deviation of the float32 logits.
MAX_RMS_ERROR = 0.05
MAX_ABS_ERROR = 0.25
# This bounds the cosine between an embedding model's int8 and float32 vectors.
MIN_COSINE = 0.995


def samples(purpose: str) -> list[list[str]]:
    """Return pairs of a query and the text that answers it."""
    return list(json.loads(files(__package__).joinpath("samples.json").read_bytes())[purpose])


def calibrate(network: Network, vocabulary: Vocabulary, *, embeds: bool) -> dict[str, ChannelStats]:
    ops = Float32Ops(GraphBuilder())
    graph = EncoderGraph(network, ops)
    session = open_session(graph.serialize(list(ops.inputs.values())))
    summaries: list[list[Vectors]] = [[] for _ in ops.inputs]
    lengths = []
    for pair in _calibration_inputs(vocabulary, as_pairs=not embeds):
        lengths.append(len(pair))
        _, *activations = session.run(None, {"pair": pair})
        for summary, (values,) in zip(summaries, activations, strict=True):
            summary.append(np.stack([values.mean(axis=0), values.min(axis=0), values.max(axis=0)]))
    calibration = {}
    for name, summary in zip(ops.inputs, summaries, strict=True):
        means, lows, highs = np.stack(summary, axis=1)
        mean = np.average(means, axis=0, weights=lengths).astype(np.float32)
        max_abs = np.maximum(highs.max(axis=0) - mean, mean - lows.min(axis=0))
        calibration[name] = ChannelStats(mean, max_abs)
    return calibration


def _calibration_inputs(vocabulary: Vocabulary, *, as_pairs: bool) -> Iterator[Vectors]:
    """Yield relevant, irrelevant and long texts, and random tokens to cover the vocabulary."""
    rng = np.random.default_rng(0)
    pairs = [[vocabulary.tokens(side) for side in pair] for pair in samples("calibration")]
    for query, answer in pairs:
        others = [pairs[index][1] for index in rng.permutation(len(pairs))[:4]]
        noise = rng.integers(vocabulary.tokenizer.get_vocab_size(), size=80)
        query = query[: vocabulary.budget // 2]
        long_text = np.concatenate([*others[1:], answer])
        if as_pairs:
            for text in (answer, others[0], long_text, noise):
                yield vocabulary.pair(query, text[: vocabulary.budget - len(query)])
        else:
            yield from map(vocabulary.single, (query, answer, long_text, noise))


def check_logits(encoder: CrossEncoder) -> NDArray[np.float64]:
    """Score each check query against each check text, and against all the texts joined."""
    queries, texts = zip(*samples("check"), strict=True)
    texts = (*texts, " ".join(texts))
    tokens = map(encoder.query, queries)
    return np.array([[encoder.logit(query, text) for text in texts] for query in tokens])


def check_vectors(embedder: Embedder) -> NDArray[np.float64]:
    """Embed each check query and text, and all the texts joined."""
    queries, texts = zip(*samples("check"), strict=True)
    return np.array([embedder.vector(each) for each in (*queries, *texts, " ".join(texts))])


def logits_match(actual: NDArray[np.float64], reference: NDArray[np.float64]) -> bool:
    errors, std = np.abs(actual - reference), reference.std()
    rms = np.sqrt(np.square(errors).mean())
    return bool(rms <= MAX_RMS_ERROR * std and errors.max() <= MAX_ABS_ERROR * std)
