"""Finding a model's files, and reading a BERT or XLM-RoBERTa model from them."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open

from ..adapters.torch import SUFFIXES
from ..errors import ImportFailure
from ..windows import Vectors

EXPORT_FOLDERS = ("onnx", "openvino")
ARCHITECTURES = ("BertForSequenceClassification", "XLMRobertaForSequenceClassification")


def locate(model: str, *, weights: bool) -> Path:
    """The folder itself, or the download of a Hugging Face name."""
    if Path(model).is_dir():
        return Path(model)
    wanted = [f"*{suffix}" for suffix in SUFFIXES if weights or suffix == ".json"]
    unwanted = [f"{folder}/*" for folder in EXPORT_FOLDERS]
    try:
        found = huggingface_hub.snapshot_download(
            model, allow_patterns=wanted, ignore_patterns=unwanted
        )
    except HFValidationError:
        raise ImportFailure(f"{model} is neither a folder nor a Hugging Face name") from None
    except Exception as error:  # The hub's client has many kinds.
        reason = str(error).strip().partition("\n")[0]
        raise ImportFailure(f"{model} is not a folder, and its download failed: {reason}") from None
    return Path(str(found))


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        config = json.loads((folder / name).read_bytes())
    except (OSError, ValueError) as error:
        raise ImportFailure(f"cannot read the model's {name}: {error}") from None
    if not isinstance(config, dict):
        raise ImportFailure(f"the model's {name} is not a JSON object")
    return config


def is_classifier(folder: Path) -> bool:
    return any(name in ARCHITECTURES for name in read_config(folder).get("architectures") or [])


def has_fast_layers(folder: Path) -> bool:
    config = read_config(folder) if (folder / "config.json").is_file() else {}
    return (
        config.get("model_type") in ("bert", "xlm-roberta")
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and "auto_map" not in config
        and (folder / "tokenizer.json").is_file()
    )


class Checkpoint:
    def __init__(
        self, folder: Path, pooling: str | None = None, max_tokens: int | None = None
    ) -> None:
        """With a `pooling`, it is an embedding model. Otherwise it is a classifier."""
        self.pooling = pooling
        config = read_config(folder)
        self._tensors = _read_tensors(folder)
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.width: int = config["hidden_size"]
        self.epsilon: float = config.get("layer_norm_eps", 1e-12)
        is_roberta = config["model_type"] != "bert"
        self._first_position = config.get("pad_token_id", 1) + 1 if is_roberta else 0
        if not max_tokens and (folder / "tokenizer_config.json").is_file():
            max_tokens = read_config(folder, "tokenizer_config.json").get("model_max_length")
        self._max_tokens = max_tokens
        if not pooling:
            self.pooler = self.linear("classifier.dense" if is_roberta else "pooler.dense")
            weight, bias = self.linear("classifier.out_proj" if is_roberta else "classifier")
            if len(bias) != 1:
                raise ImportFailure(f"the model has {len(bias)} labels; a reranker gives one score")
            self.classifier = weight, bias

    def tensor(self, name: str) -> Vectors:
        if name not in self._tensors:
            raise ImportFailure(f"the model's weights lack {name}")
        return self._tensors[name]

    def linear(self, name: str) -> tuple[Vectors, Vectors]:
        """A weight of shape (inputs, outputs), and its bias."""
        return self.tensor(f"{name}.weight").T, self.tensor(f"{name}.bias")

    def embeddings(self, word_type: type[np.floating]) -> dict[str, Any]:
        positions = self.tensor("embeddings.position_embeddings.weight")[self._first_position :]
        return {
            "words": self.tensor("embeddings.word_embeddings.weight").astype(word_type, copy=False),
            "positions": positions[: int(min(len(positions), self._max_tokens or len(positions)))],
            "types": self.tensor("embeddings.token_type_embeddings.weight"),
        }


def weight_files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise ImportFailure("the model has no model.safetensors; pickled weights could run code")
    whole = folder / "model.safetensors"
    return [whole] if whole in files else files


def _read_tensors(folder: Path) -> dict[str, Vectors]:
    tensors = {}
    for path in weight_files(folder):
        try:
            with safe_open(path, "numpy") as file:
                for key in file.keys():  # noqa: SIM118  It is not a dict.
                    name = key.removeprefix("bert.").removeprefix("roberta.")
                    name = name.replace("Norm.gamma", "Norm.weight").replace(
                        "Norm.beta", "Norm.bias"
                    )
                    tensors[name] = file.get_tensor(key).astype(np.float32, copy=False)
        except (OSError, SafetensorError) as error:
            raise ImportFailure(f"cannot read {path.name}: {error}") from None
    return tensors
