"""sentence_transformers_v1: any architecture that library loads, on a CPU or a GPU."""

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
from ..windows import Tokens, Vectors, Windows
from . import Adapter, Output, sigmoid, size
from .threads import Item, Threads

INSTALL_ADVICE = "install this package with its extra, as in: pip install '.[torch]'"
# Data only: no code, and no pickles.
SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja")

Pair = tuple[str, str]


def open_with(kind: str, folder: Path, device: str, **options: object) -> Any:
    """Load a folder with one of the library's classes."""
    os.environ.update(
        HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error"
    )
    try:
        import sentence_transformers
    except ImportError:
        raise BadManifest(f"this model needs sentence-transformers: {INSTALL_ADVICE}") from None
    try:
        return getattr(sentence_transformers, kind)(
            str(folder), device=device, trust_remote_code=False, local_files_only=True, **options
        )
    except Exception as error:  # Each architecture has its own.
        reason = str(error).strip().partition("\n")[0]
        raise BadManifest(
            f"sentence-transformers cannot load the model on {device}: {reason}"
        ) from None


def open_model(folder: Path, device: str) -> Any:
    model = open_with("CrossEncoder", folder, device, activation_fn=lambda logits: logits)
    if model.num_labels != 1:
        raise BadManifest(f"the model has {model.num_labels} labels; a reranker gives one score")
    try:
        model.preprocess([("a", "b")])
    except Exception:  # A template may raise anything.
        if getattr(model.tokenizer, "chat_template", None):
            raise BadManifest("the model's chat template takes no query and document") from None
        raise BadManifest("the model's tokenizer cannot make a pair of two texts") from None
    return model


def open_checked(manifest: Manifest, open_folder: Callable[[Path, str], Any]) -> Any:
    """The library loads from paths, so it gets a private copy of the checked bytes."""
    with tempfile.TemporaryDirectory() as private:
        for file in manifest["files"]:
            if not file["path"].endswith(SUFFIXES):
                raise BadManifest(f"{file['path']} is not a data file")
            copy = Path(private, file["path"])
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(manifest.read(file["path"], file["bytes"], file["sha256"]))
        top = PurePosixPath(manifest["files"][0]["path"]).parts[0]
        model = open_folder(Path(private, top), manifest["device"])
    import torch

    torch.set_num_threads(manifest.get("threads") or usable_cpus())
    return model


def batch_size(manifest: Manifest) -> int:
    """Padding is wasted work on a CPU; a GPU is idle without it."""
    return int(manifest.get("batch_size", 4 if manifest["device"] == "cpu" else 64))


async def run_in_batches(
    threads: Threads,
    compute: Callable[[list[Item]], Iterable[Output]],
    items: list[Item],
    most: int,
    weight: int,
) -> dict[Item, Output]:
    """Give the items in order of length, so that a batch needs little padding."""
    batches = [items[start : start + most] for start in range(0, len(items), most)]
    found = await threads.map(compute, batches, weight)
    return dict(zip(items, itertools.chain(*found), strict=True))


class TorchCrossEncoder(Adapter[float]):
    def __init__(self, manifest: Manifest) -> None:
        self._model = model = open_checked(manifest, open_model)
        given: str | None = manifest.get("instruction")
        self._instruction = given or model.prompts.get(model.default_prompt_name)
        self._batch_size = batch_size(manifest)
        overhead = self._pair_length(self._instruction)
        if given and overhead == self._pair_length(f"{given} {given}"):
            raise BadManifest("this model would ignore an instruction")
        # A long template or instruction comes on top of max_tokens, where the model has room.
        room = min(
            (model.max_seq_length or manifest.max_tokens) - overhead + 2, manifest.max_tokens - 3
        )
        if room < 16:
            raise BadManifest("the instruction leaves the model no room for text")
        self._windows = Windows(self._embed, room, manifest["max_windows"])
        self._thread = Threads(1)  # PyTorch spreads each batch over the cores.

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        weight = size(query, texts)
        ((query_tokens, query_spans),) = await self._thread.map(self._tokens, [query], weight)

        def pairs_of(text: str) -> list[Pair]:
            tokens, spans = self._tokens(text)
            kept, parts = self._windows.plan(query_tokens, text, tokens, spans.copy)
            asked = _part(query, query_spans, slice(0, kept))
            return [(asked, _part(text, spans, part)) for part in parts]

        def predict(batch: list[Pair]) -> Any:
            return self._model.predict(batch, prompt=self._instruction, batch_size=len(batch))

        by_text = await self._thread.map(pairs_of, texts, weight)
        pairs = sorted(dict.fromkeys(itertools.chain(*by_text)), key=lambda pair: -len(pair[1]))
        logits = await run_in_batches(self._thread, predict, pairs, self._batch_size, weight)
        return [sigmoid(float(np.max([logits[pair] for pair in each]))) for each in by_text]

    async def close(self) -> None:
        self._thread.close()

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


def _part(text: str, spans: list[tuple[int, int]], tokens: slice) -> str:
    chosen = spans[tokens]
    return text if len(chosen) == len(spans) else text[chosen[0][0] : chosen[-1][1]]


load = TorchCrossEncoder
