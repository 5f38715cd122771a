"""Rerankers of each family with random weights, for where no trained ones can be downloaded."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pgcontext_worker.importing.files import locate, read_config

#: For each family, a published model whose tokenizer and settings are borrowed.
PUBLISHED = {
    "roberta": "cross-encoder/stsb-distilroberta-base",
    "electra": "cross-encoder/ms-marco-electra-base",
    "modernbert": "answerdotai/ModernBERT-base",
}
#: The sizes of ettin-reranker-17m-v1. gte-reranker-modernbert-base has ModernBERT-base's.
ETTIN = {
    "hidden_size": 256,
    "num_hidden_layers": 7,
    "num_attention_heads": 4,
    "intermediate_size": 384,
    "local_rope_theta": 160_000.0,
    "max_position_embeddings": 7999,
}
MODULES = "sentence_transformers.models"


class Tensors(dict[str, Any]):
    def __init__(self) -> None:
        self._random = np.random.RandomState(0)  # Its stream is the same in every NumPy.

    def draw(self, name: str, spread: float, *shape: int, centre: float = 0) -> None:
        self[name] = self._random.normal(centre, spread, shape).astype(np.float32)

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = True) -> None:
        self.draw(f"{name}.weight", inputs**-0.5, outputs, inputs)
        if bias:
            self.draw(f"{name}.bias", 0.1, outputs)

    def norm(self, name: str, width: int, bias: bool = True) -> None:
        self.draw(f"{name}.weight", 0.1, width, centre=1)
        if bias:
            self.draw(f"{name}.bias", 0.1, width)

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(dict(self), folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(config))


def classifier(folder: Path, family: str, trained_encoder: bool = False, **changes: Any) -> Path:
    """One with the head that its family's classifiers have."""
    config, tensors = _begin(folder, family, changes), Tensors()
    width = config["hidden_size"]
    if family == "modernbert":
        config["architectures"] = ["ModernBertForSequenceClassification"]
        if trained_encoder:
            published = locate(PUBLISHED[family], weights=True) / "model.safetensors"
            weights = safetensors.numpy.load_file(published)
            tensors.update({key: each for key, each in weights.items() if key.startswith("model.")})
        else:
            _modern_encoder(tensors, config, "model.")
        tensors.linear("head.dense", width, width, config["classifier_bias"])
        tensors.norm("head.norm", width, config["norm_bias"])
        tensors.linear("classifier", width, 1)
    else:
        _encoder(tensors, config, f"{family}.")
        tensors.linear("classifier.dense", width, width)
        tensors.linear("classifier.out_proj", width, 1)
    tensors.save(folder, config | {"id2label": {"0": "LABEL_0"}})
    return folder


def modular(folder: Path, **changes: Any) -> Path:
    """A ModernBERT whose head is made of sentence-transformers' modules, as Ettin's is."""
    config, tensors = _begin(folder, "modernbert", changes), Tensors()
    width = config["hidden_size"]
    _modern_encoder(tensors, config, "")
    tensors.save(folder, config | {"architectures": ["ModernBertModel"]})

    def dense(place: str, outputs: int, activation: str, **more: object) -> None:
        tensors.clear()
        tensors.linear("linear", width, outputs, bias=outputs == 1)
        sizes = {"in_features": width, "out_features": outputs, "bias": outputs == 1}
        tensors.save(folder / place, sizes | {"activation_function": activation} | more)

    paths = ["", "1_Pooling", "2_Dense", "3_LayerNorm", "4_Dense"]
    dense(paths[2], width, "torch.nn.modules.activation.GELU")
    dense(paths[4], 1, "torch.nn.modules.linear.Identity", module_output_name="scores")
    tensors.clear()
    tensors.norm("norm", width)
    tensors.save(folder / paths[3], {"dimension": width})
    (folder / paths[1]).mkdir(exist_ok=True)
    kinds = [path.partition("_")[2] or "Transformer" for path in paths]
    for name, content in {
        f"{paths[1]}/config.json": {"embedding_dimension": width, "pooling_mode": "cls"},
        "sentence_bert_config.json": {"transformer_task": "feature-extraction"},
        "config_sentence_transformers.json": {"model_type": "CrossEncoder"},
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"{MODULES}.{kind}"}
            for index, (path, kind) in enumerate(zip(paths, kinds, strict=True))
        ],
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def _begin(folder: Path, family: str, changes: dict[str, Any]) -> dict[str, Any]:
    published = locate(PUBLISHED[family], weights=False)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(published / name, folder / name)
    return read_config(published) | changes


def _encoder(tensors: Tensors, config: dict[str, Any], prefix: str) -> None:
    width, inner = config["hidden_size"], config["intermediate_size"]
    narrow = config.get("embedding_size", width)
    tables = {
        "word": "vocab_size",
        "position": "max_position_embeddings",
        "token_type": "type_vocab_size",
    }
    for table, rows in tables.items():
        tensors.draw(f"{prefix}embeddings.{table}_embeddings.weight", 1, config[rows], narrow)
    tensors.norm(f"{prefix}embeddings.LayerNorm", narrow)
    if narrow != width:
        tensors.linear(f"{prefix}embeddings_project", narrow, width)
    for index in range(config["num_hidden_layers"]):
        layer = f"{prefix}encoder.layer.{index}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            tensors.linear(f"{layer}.attention.{name}", width, width)
        tensors.linear(f"{layer}.intermediate.dense", width, inner)
        tensors.linear(f"{layer}.output.dense", inner, width)
        for name in ("attention.output", "output"):
            tensors.norm(f"{layer}.{name}.LayerNorm", width)


def _modern_encoder(tensors: Tensors, config: dict[str, Any], prefix: str) -> None:
    width, inner = config["hidden_size"], config["intermediate_size"]
    tensors.draw(f"{prefix}embeddings.tok_embeddings.weight", 1, config["vocab_size"], width)
    norms = ["embeddings.norm", "final_norm"]
    for index in range(config["num_hidden_layers"]):
        layer = f"{prefix}layers.{index}"
        tensors.linear(f"{layer}.attn.Wqkv", width, 3 * width, config["attention_bias"])
        tensors.linear(f"{layer}.attn.Wo", width, width, config["attention_bias"])
        tensors.linear(f"{layer}.mlp.Wi", width, 2 * inner, config["mlp_bias"])
        tensors.linear(f"{layer}.mlp.Wo", inner, width, config["mlp_bias"])
        norms += [f"layers.{index}.mlp_norm", *[f"layers.{index}.attn_norm"] * bool(index)]
    for name in norms:
        tensors.norm(prefix + name, width, config["norm_bias"])
