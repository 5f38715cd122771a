"""sentence_transformers_v1: any reranker that the library can load, on a CPU or a GPU."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..cpus import usable_cpus
from ..errors import BadManifest
from ..manifest import Manifest
from ..windows import Tokens, Vectors, WindowSelector
from . import Adapter, Output, sigmoid, size
from .threads import FairThreadPool, Item

INSTALL_HINT = "install this package with its extra, as in: pip install '.[torch]'"
# Only data files are allowed, because code and pickles could run on load.
DATA_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja")

Pair = tuple[str, str]


def load_model(class_name: str, folder: Path, device: str, **options: object) -> Any:
    """Load a model with the sentence-transformers class of this name."""
    os.environ.update(
        HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error"
    )
    try:
        import sentence_transformers
    except ImportError:
        raise BadManifest(f"this model needs sentence-transformers: {INSTALL_HINT}") from None
    try:
        return getattr(sentence_transformers, class_name)(
            str(folder), device=device, trust_remote_code=False, local_files_only=True, **options
        )
    except Exception as error:  # Each architecture raises its own exceptions.
        reason = str(error).strip().partition("\n")[0]
        raise BadManifest(
            f"sentence-transformers cannot load the model on {device}: {reason}"
        ) from None


def load_reranker(folder: Path, device: str) -> Any:
    model = load_model("CrossEncoder", folder, device, activation_fn=lambda logits: logits)
    if model.num_labels != 1:
        raise BadManifest(f"the model has {model.num_labels} labels; a reranker gives one score")
    try:
        model.preprocess([("a", "b")])
    except Exception:  # A template may raise anything.
        if getattr(model.tokenizer, "chat_template", None):
            raise BadManifest("the model's chat template takes no query and document") from None
        raise BadManifest("the model's tokenizer cannot make a pair of two texts") from None
    return model


def load_verified(manifest: Manifest, load_folder: Callable[[Path, str], Any]) -> Any:
    """Load a model from a private copy of its verified files, as the library needs paths."""
    with tempfile.TemporaryDirectory() as temp_dir:
        for file in manifest["files"]:
            if not file["path"].endswith(DATA_SUFFIXES):
                raise BadManifest(f"{file['path']} is not a data file")
            copy = Path(temp_dir, file["path"])
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(manifest.read(file["path"], file["bytes"], file["sha256"]))
        top = PurePosixPath(manifest["files"][0]["path"]).parts[0]
        model = load_folder(Path(temp_dir, top), manifest["device"])
    import torch

    torch.set_num_threads(manifest.get("threads") or usable_cpus())
    return model


def batch_size(manifest: Manifest) -> int:
    """Return the batch size. It is small on a CPU, where padding wastes work."""
    return int(manifest.get("batch_size", 4 if manifest["device"] == "cpu" else 64))


async def run_in_batches(
    pool: FairThreadPool,
    compute: Callable[[list[Item]], Iterable[Output]],
    items: list[Item],
    max_batch: int,
    weight: int,
) -> dict[Item, Output]:
    """Return each item's output. Pass the items sorted by length, to minimize padding."""
    batches = [items[start : start + max_batch] for start in range(0, len(items), max_batch)]
    outputs = await pool.map(compute, batches, weight)
    return dict(zip(items, itertools.chain(*outputs), strict=True))


class TorchCrossEncoder(Adapter[float]):
    def __init__(self, manifest: Manifest) -> None:
        self._model = model = load_verified(manifest, load_reranker)
        instruction: str | None = manifest.get("instruction")
        self._instruction = instruction or model.prompts.get(model.default_prompt_name)
        self._batch_size = batch_size(manifest)
        overhead = self._pair_length(self._instruction)
        if instruction and overhead == self._pair_length(f"{instruction} {instruction}"):
            raise BadManifest("this model would ignore an instruction")
        # A long template or instruction is added to max_tokens, if the model's context allows.
        available = (model.max_seq_length or manifest.max_tokens) - overhead + 2
        budget = min(available, manifest.max_tokens - 3)
        if budget < 16:
            raise BadManifest("the instruction leaves the model no room for text")
        self._windows = WindowSelector(self._embed, budget, manifest["max_windows"])
        self._pool = FairThreadPool(1)  # PyTorch spreads each batch over the cores.

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        weight = size(query, texts)
        ((query_tokens, query_spans),) = await self._pool.map(self._tokens, [query], weight)

        def pairs_of(text: str) -> list[Pair]:
            tokens, spans = self._tokens(text)
            query_len, windows = self._windows.plan(query_tokens, text, tokens, spans.copy)
            truncated = _substring(query, query_spans, slice(0, query_len))
            return [(truncated, _substring(text, spans, window)) for window in windows]

        def predict(batch: list[Pair]) -> Any:
            return self._model.predict(batch, prompt=self._instruction, batch_size=len(batch))

        by_text = await self._pool.map(pairs_of, texts, weight)
        pairs = sorted(dict.fromkeys(itertools.chain(*by_text)), key=lambda pair: -len(pair[1]))
        logits = await run_in_batches(self._pool, predict, pairs, self._batch_size, weight)
        return [sigmoid(float(np.max([logits[pair] for pair in each]))) for each in by_text]

    async def close(self) -> None:
        self._pool.close()

    def _pair_length(self, instruction: str | None) -> int:
        return int(self._model.preprocess([("a", "a")], prompt=instruction)["input_ids"].shape[-1])

    def _tokens(self, text: str) -> tuple[Tokens, list[tuple[int, int]]]:
        encoded = self._model.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return np.array(encoded["input_ids"], dtype=np.int64), encoded["offset_mapping"]

    def _embed(self, tokens: Tokens) -> Vectors:
        table = self._model.model.get_input_embeddings().weight
        vectors: Vectors = table.detach()[tokens.tolist()].float().cpu().numpy()
        return vectors


def _substring(text: str, spans: list[tuple[int, int]], tokens: slice) -> str:
    offsets = spans[tokens]
    return text if len(offsets) == len(spans) else text[offsets[0][0] : offsets[-1][1]]
