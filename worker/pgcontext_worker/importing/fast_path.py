"""Importing a BERT or XLM-RoBERTa model for the ONNX adapters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import tokenizers
from numpy.typing import NDArray

from .. import manifest
from ..adapters import onnx, onnx_embedder
from ..encoder import Embedder, Encoder, Vocabulary
from ..errors import ImportFailure
from . import quantizing
from .checkpoint import Checkpoint
from .embedding_models import EmbeddingModel
from .graph import Graph
from .nodes import Nodes
from .products import Channels, FloatProducts, Int8HalfProducts, Int8Products


def recipes(checkpoint: Checkpoint, calibration: dict[str, Channels]) -> dict[str, FloatProducts]:
    """The ways to run in int8 on this processor, fastest first."""
    plain = Int8Products(Nodes(), calibration, signed=True)
    if not manifest.this_platform().endswith("aarch64"):
        return {
            "signed weights": plain,
            "unsigned weights": Int8Products(Nodes(), calibration, signed=False),
        }
    found: dict[str, FloatProducts] = {}
    if checkpoint.width // checkpoint.heads % 8 == 0:  # The operator's rule.
        found["float16 attention"] = Int8HalfProducts(Nodes(), calibration, signed=True)
    return found | {"float32 attention": plain}


def convert(
    source: Path,
    output: Path,
    embedding: EmbeddingModel | None,
    precision: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Write the artifacts, and return the manifest's fields for them.

    With no `precision`, it is int8 if that ranks like float32 here.
    """
    tokenizer = (source / "tokenizer.json").read_bytes()
    if embedding:
        checkpoint = Checkpoint(source, embedding.pooling, embedding.max_tokens)
        tokenizer = _lower_casing(tokenizer) if embedding.lower_cases else tokenizer
    else:
        checkpoint = Checkpoint(source)
    trial_of = _try_embedder if embedding else _try_reranker
    say("Building the float32 graph")
    embeddings = checkpoint.embeddings(np.float32)
    graph = Graph(checkpoint, FloatProducts(Nodes())).serialize([])
    exact = trial = trial_of(graph, Vocabulary(tokenizer, embeddings))
    if not np.isfinite(exact.outputs).all():
        raise ImportFailure("the model's scores are not numbers")

    chosen = "float32"
    if precision != "float32":
        say("Calibrating int8")
        calibration = quantizing.calibrate(checkpoint, Vocabulary(tokenizer, embeddings))
        halved = checkpoint.embeddings(np.float16)
        vocabulary = Vocabulary(tokenizer, halved)
        for recipe, products in recipes(checkpoint, calibration).items():
            small_graph = Graph(checkpoint, products).serialize([])
            candidate = trial_of(small_graph, vocabulary)
            is_alike, finding = (_compare_vectors if embedding else _compare_logits)(
                candidate, exact
            )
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


def _try_reranker(graph: bytes, vocabulary: Vocabulary) -> Trial:
    encoder = Encoder(graph, vocabulary, max_windows=0)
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
