"""Telling an embedding model by its files, and reading how it pools, prompts and cuts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ImportFailure
from .checkpoint import read_config

# The names that sentence-transformers looks for, in its order.
PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
FAST_POOLING = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
FAST_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])


@dataclass(frozen=True)
class EmbeddingModel:
    prompts: dict[str, str]
    #: "mean" or "cls". None if it does anything that only the library can.
    pooling: str | None
    max_tokens: int | None
    lower_cases: bool


def describe(folder: Path) -> EmbeddingModel | None:
    """None for a reranker."""
    if not (folder / "modules.json").is_file():
        return None
    settings = _optional(folder, "config_sentence_transformers.json")
    kind = settings.get("model_type", "SentenceTransformer")
    architectures = str(_optional(folder, "config.json").get("architectures"))
    if kind == "CrossEncoder" or "SequenceClassification" in architectures:
        return None
    if kind != "SentenceTransformer":
        raise ImportFailure(f"a {kind} gives neither one score nor one dense vector")
    try:
        paths = {
            each["type"].rpartition(".")[2]: each["path"]
            for each in json.loads((folder / "modules.json").read_bytes())
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ImportFailure("the model's modules.json is not a list of modules") from None
    transformer = _optional(folder, "sentence_bert_config.json")
    prompts = {purpose: _prompt(settings, names) for purpose, names in PROMPT_NAMES.items()}
    is_plain = (
        list(paths) in FAST_MODULES
        and not paths["Transformer"]
        and not settings.get("truncate_dim")
    )
    return EmbeddingModel(
        prompts,
        _pooling(read_config(folder, f"{paths['Pooling']}/config.json")) if is_plain else None,
        transformer.get("max_seq_length"),
        bool(transformer.get("do_lower_case")),
    )


def _optional(folder: Path, name: str) -> dict[str, Any]:
    return read_config(folder, name) if (folder / name).is_file() else {}


def _prompt(settings: dict[str, Any], names: tuple[str, ...]) -> str:
    prompts = settings.get("prompts") or {}
    candidates = (*names, settings.get("default_prompt_name"))
    return next((str(prompts[name]) for name in candidates if prompts.get(name)), "")


def _pooling(config: dict[str, Any]) -> str | None:
    """Older files have a switch for each mode, and newer ones name it."""
    switched = [
        key.removeprefix("pooling_mode_")
        for key, value in config.items()
        if key.startswith("pooling_mode_") and value
    ]
    named = config.get("pooling_mode", switched)
    modes = [named] if isinstance(named, str) else named
    if len(modes) != 1 or not config.get("include_prompt", True):
        return None
    return FAST_POOLING.get(modes[0])
