"""Importing a BERT or XLM-RoBERTa classifier for the ONNX adapter."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .. import manifest
from ..adapters.onnx import probe
from ..encoder import Encoder, Vocabulary
from ..errors import ImportFailure
from . import quantizing
from .checkpoint import Checkpoint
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
    source: Path, output: Path, precision: str | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """Write the artifacts, and return the manifest's fields for them.

    With no `precision`, it is int8 if that ranks like float32 here.
    """
    checkpoint = Checkpoint(source)
    tokenizer = (source / "tokenizer.json").read_bytes()
    say("Building the float32 graph")
    embeddings = checkpoint.embeddings(np.float32)
    graph = Graph(checkpoint, FloatProducts(Nodes())).serialize([])
    encoder = Encoder(graph, Vocabulary(tokenizer, embeddings), max_windows=0)
    exact = quantizing.check_logits(encoder)
    if not np.isfinite(exact).all():
        raise ImportFailure("the model's scores are not numbers")

    chosen = "float32"
    if precision != "float32":
        say("Calibrating int8")
        calibration = quantizing.calibrate(checkpoint, encoder.vocabulary)
        halved = checkpoint.embeddings(np.float16)
        vocabulary = Vocabulary(tokenizer, halved)
        for recipe, products in recipes(checkpoint, calibration).items():
            small_graph = Graph(checkpoint, products).serialize([])
            candidate = Encoder(small_graph, vocabulary, max_windows=0)
            found = quantizing.check_logits(candidate)
            say(
                f"Compared int8 ({recipe}) with float32 on "
                f"{exact.size} pairs: logits differ by at most {np.abs(found - exact).max():.3f}"
            )
            if quantizing.ranks_alike(found, exact):
                chosen, graph, embeddings, encoder = "int8", small_graph, halved, candidate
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
    return fields | {"probe_logits": [round(logit, 4) for logit in probe(encoder)]}
