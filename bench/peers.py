"""Other ways to run the same model. Each answers envelopes on standard input with logits.

Usage: python -m bench.peers ENGINE [GRAPH BATCH_SIZE THREADS_PER_RUN], or just `export`.
For sentence-transformers, GRAPH may name another model.
"""

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
FOLDER = Path(__file__).resolve().parent.parent / ".cache/peers"
INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
CORES = len(os.sched_getaffinity(0))

Scorer = Callable[[str, list[str]], list[float]]
Runner = Callable[[dict[str, Any]], Any]


def export() -> None:
    """The stock route: PyTorch's exporter, then ONNX Runtime's fusions and dynamic int8."""
    import torch
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    FOLDER.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.save_pretrained(FOLDER)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, attn_implementation="eager")
    sample = tokenizer(["a", "b"], ["c", "d e f"], padding=True, return_tensors="pt")
    torch.onnx.export(
        model.eval(),
        tuple(sample[name] for name in INPUTS),
        FOLDER / "float.onnx",
        input_names=list(INPUTS),
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
        opset_version=17,
        dynamo=False,
    )
    shape = {"num_heads": model.config.num_attention_heads, "hidden_size": model.config.hidden_size}
    fused = optimize_model(str(FOLDER / "float.onnx"), opt_level=0, **shape)
    fused.save_model_to_file(str(FOLDER / "fused.onnx"))
    options = {"DefaultTensorType": TensorProto.FLOAT}
    for name in ("float", "fused"):
        source, target = FOLDER / f"{name}.onnx", FOLDER / f"{name}-int8.onnx"
        quantize_dynamic(source, target, per_channel=True, extra_options=options)


def sentence_transformers(name: str) -> Scorer:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(name, max_length=512)
    return lambda query, texts: model.predict([(query, text) for text in texts]).tolist()


def onnx_runtime(graph: str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(FOLDER / f"{graph}.onnx", options)
    return lambda inputs: session.run(None, inputs)[0]


def openvino(graph: str, threads: int) -> Runner:
    """At its default precision, which is the narrowest float that the processor has."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would phone home.
    import openvino

    model = openvino.Core().compile_model(
        FOLDER / f"{graph}.onnx", "CPU", {"NUM_STREAMS": CORES // threads}
    )
    idle: SimpleQueue[Any] = SimpleQueue()
    for _ in range(CORES // threads):
        idle.put(model.create_infer_request())

    def run(inputs: dict[str, Any]) -> Any:
        request = idle.get()
        logits = request.infer(inputs)[0]
        idle.put(request)
        return logits

    return run


def length_sorted(run: Runner, batch_size: int, threads: int) -> Scorer:
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    pool = ThreadPoolExecutor(CORES // threads)

    def run_batch(batch: list[Any]) -> Any:
        for encoding in batch:
            encoding.pad(len(batch[0]))
        return run(
            {
                name: np.array([getattr(each, field) for each in batch])
                for name, field in INPUTS.items()
            }
        )

    def score(query: str, texts: list[str]) -> list[float]:
        encodings = tokenizer.encode_batch([(query, text) for text in texts])
        order = sorted(range(len(texts)), key=lambda index: -len(encodings[index]))
        batches = [
            [encodings[i] for i in order[n : n + batch_size]]
            for n in range(0, len(order), batch_size)
        ]
        logits = np.concatenate(list(pool.map(run_batch, batches))).ravel()
        return [float(logit) for logit in logits[np.argsort(order)]]

    return score


def main(engine: str, graph: str = "", batch_size: str = "1", threads: str = "1") -> None:
    if engine == "export":
        return export()
    if engine == "sentence-transformers":
        score = sentence_transformers(graph or MODEL)
    else:
        run = {"onnxruntime": onnx_runtime, "openvino": openvino}[engine](graph, int(threads))
        score = length_sorted(run, int(batch_size), int(threads))
    for envelope in map(json.loads, sys.stdin):
        logits = score(envelope["query"], [each["text"] for each in envelope["candidates"]])
        print(json.dumps({"scores": [{"score": logit} for logit in logits]}), flush=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
