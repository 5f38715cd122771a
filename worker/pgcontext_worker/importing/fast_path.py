"""Importing a model for the ONNX adapters."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import tokenizers
from numpy.typing import NDArray

from .. import manifest
from ..adapters import onnx, onnx_embedder
from ..encoder import CrossEncoder, Embedder, Vocabulary
from ..errors import ImportFailure
from . import quantizing
from .graph import Graph
from .network import Network
from .nodes import Nodes
from .pipelines import Pipeline
from .products import Channels, FloatProducts, Int8HalfProducts, Int8Products

#: How many of each product's largest channels stay exact, in the order in which they are tried.
#: A few of ModernBERT's are thousands of times the rest.
EXACT_CHANNELS = (0, 32)
#: A reranker of many languages needs more to keep float32's top ten, and needs float32 attention.
EXACT_FOR_MANY_LANGUAGES = (128,)
WORDS_OF_MANY_LANGUAGES = 100_000


def recipes(
    network: Network, calibration: dict[str, Channels], *, embeds: bool
) -> Iterator[tuple[str, Int8Products]]:
    """The ways to run in int8 on this processor, fastest first."""
    is_delicate = len(network.words) > WORDS_OF_MANY_LANGUAGES and not embeds
    first = network.layers[0]
    head_size = len(first.merge.weight) // first.attention.heads
    has_half_kernel = head_size % (16 if first.attention.theta else 8) == 0
    ways: list[tuple[str, type[Int8Products], bool]]
    if not manifest.current_platform().endswith("aarch64"):
        ways = [("signed weights", Int8Products, True), ("unsigned weights", Int8Products, False)]
    else:
        ways = [("float32 attention", Int8Products, True)]
        if has_half_kernel and not is_delicate:
            ways.insert(0, ("float16 attention", Int8HalfProducts, True))
    for exact in EXACT_FOR_MANY_LANGUAGES if is_delicate else EXACT_CHANNELS:
        for name, kind, signed in ways:
            products = kind(Nodes(), calibration, signed=signed, exact_channels=exact)
            yield f"{name}, {exact} exact channels" if exact else name, products


def tables(network: Network, word_type: type[np.floating]) -> dict[str, Any]:
    words = network.words.astype(word_type, copy=False)
    return {"words": words, "positions": network.positions, "types": network.types}


def convert(
    pipeline: Pipeline,
    output: Path,
    max_tokens: int,
    instruction: str,
    precision: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Write the artifacts, and return the manifest's fields for them.

    With no `precision`, it is int8 if that ranks like float32 here.
    """
    network, embeds = pipeline.network(), pipeline.embeds
    tokenizer = (pipeline.folder / "tokenizer.json").read_bytes()
    if pipeline.encoder_settings.get("do_lower_case"):
        tokenizer = _lower_casing(tokenizer)
    trial_of = _try_embedder if embeds else partial(_try_reranker, instruction=instruction)
    compare = _compare_vectors if embeds else _compare_logits
    say("Building the float32 graph")
    embeddings = tables(network, np.float32)
    graph = Graph(network, FloatProducts(Nodes())).serialize([])
    vocabulary = Vocabulary(tokenizer, embeddings, max_tokens)
    exact = trial = trial_of(graph, vocabulary)
    if not np.isfinite(exact.outputs).all():
        raise ImportFailure("the model's scores are not numbers")

    chosen = "float32"
    if precision != "float32":
        say("Calibrating int8")
        calibration = quantizing.calibrate(network, vocabulary, embeds=embeds)
        halved = tables(network, np.float16)
        vocabulary = Vocabulary(tokenizer, halved, max_tokens)
        for recipe, products in recipes(network, calibration, embeds=embeds):
            small_graph = Graph(network, products).serialize([])
            candidate = trial_of(small_graph, vocabulary)
            is_alike, finding = compare(candidate, exact)
            say(f"Compared int8 ({recipe}) with float32 on {finding}")
            if is_alike:
                chosen, graph, embeddings, trial = "int8", small_graph, halved, candidate
                break
        else:
            if precision == "int8":
                raise ImportFailure(
                    "in int8 this model ranks unlike float32: use --precision float32"
                )
            say("In int8 this model ranks unlike float32, so it stays in float32")

    fields: dict[str, Any] = {"precision": chosen}
    for prefix, name, content in (
        ("artifact", "model.onnx", graph),
        ("embeddings", "embeddings.safetensors", safetensors.numpy.save(embeddings)),
        ("tokenizer", "tokenizer.json", tokenizer),
    ):
        (output / name).write_bytes(content)
        fields |= manifest.describe_artifact(output / name, prefix)
    return fields | trial.fields


class Trial(NamedTuple):
    """What a graph gives for the check's texts, and what the manifest records of it."""

    outputs: NDArray[np.float64]
    fields: dict[str, Any]


def _try_reranker(graph: bytes, vocabulary: Vocabulary, instruction: str) -> Trial:
    encoder = CrossEncoder(graph, vocabulary, 0, instruction)
    probed = [round(logit, 4) for logit in onnx.probe(encoder)]
    return Trial(quantizing.check_logits(encoder), {"probe_logits": probed})


def _try_embedder(graph: bytes, vocabulary: Vocabulary) -> Trial:
    embedder = Embedder(graph, vocabulary)
    probed = [round(cosine, 4) for cosine in onnx_embedder.probe(embedder)]
    vectors = quantizing.check_vectors(embedder)
    return Trial(vectors, {"probe_cosines": probed, "dimensions": vectors.shape[1]})


def _compare_logits(found: Trial, exact: Trial) -> tuple[bool, str]:
    worst = np.abs(found.outputs - exact.outputs).max()
    finding = f"{exact.outputs.size} pairs: logits differ by at most {worst:.3f}"
    return quantizing.ranks_alike(found.outputs, exact.outputs), finding


def _compare_vectors(found: Trial, exact: Trial) -> tuple[bool, str]:
    least = (found.outputs * exact.outputs).sum(axis=1).min()
    finding = f"{len(exact.outputs)} texts: their cosine is at least {least:.4f}"
    return bool(least >= quantizing.LEAST_COSINE), finding


def _lower_casing(tokenizer_json: bytes) -> bytes:
    tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer_json)
    steps = [tokenizers.normalizers.Lowercase(), tokenizer.normalizer]
    tokenizer.normalizer = tokenizers.normalizers.Sequence(
        [each for each in steps if each is not None]
    )
    return str(tokenizer.to_str()).encode()
