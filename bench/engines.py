"""A scoring process, ours or a peer's, driven over pipes."""

import hashlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.models import WORKER


class Engine:
    def __init__(self, process: subprocess.Popen[bytes], model: str) -> None:
        self._process = process
        self._model = model

    def exchange(self, line: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(line + b"\n")
        self._process.stdin.flush()
        return bytes(self._process.stdout.readline())

    def score(self, query: str, texts: list[str]) -> list[float]:
        candidates: list[dict[str, object]] = [
            dict.fromkeys(
                ("occurrence_id", "point_id", "source_version", "fused_rank", "fused_score"), n
            )
            | {"content_digest": list(hashlib.sha256(text.encode()).digest()), "text": text}
            | {"contributions": [], "metadata": []}
            for n, text in enumerate(texts, 1)
        ]
        envelope = {
            "version": 3,
            "request_id": 1,
            "model": self._model,
            "model_revision": 1,
            "expires_at_micros": int((time.time() + 600) * 1e6),
            "query": query,
            "candidates": candidates,
        }
        answer = json.loads(self.exchange(json.dumps(envelope).encode()))
        return [each["score"] for each in answer["scores"]]

    def timed(self, query: str, texts: list[str]) -> tuple[list[float], float]:
        started = time.perf_counter()
        return self.score(query, texts), time.perf_counter() - started

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


@contextmanager
def _running(command: list[str], model: str) -> Iterator[Engine]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Engine(process, model)
        finally:
            process.kill()


@contextmanager
def worker(manifest: Path) -> Iterator[Engine]:
    model = json.loads(manifest.read_bytes())["model"]
    with _running([*WORKER, "score", "--manifest", str(manifest)], model) as engine:
        yield engine


@contextmanager
def peer(*arguments: str) -> Iterator[Engine]:
    with _running([sys.executable, "-m", "bench.peers", *arguments], "peer") as engine:
        yield engine


def shared_top_ten(scores: list[float], exact: list[float]) -> float:
    places = [str(place) for place in range(len(scores))]
    return len({*ranked(places, scores)[:10]} & {*ranked(places, exact)[:10]}) / 10


def ranked(keys: list[str], scores: list[float]) -> list[str]:
    return [key for _, key in sorted(zip(scores, keys, strict=True), key=lambda pair: -pair[0])]
