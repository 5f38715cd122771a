"""Against a real Infinity server. It needs an environment of its own, so name its program:

INFINITY=/path/to/bin/infinity_emb make test PYTEST_ARGS=tests/providers/test_infinity.py
"""

import os
import subprocess

import pytest
from port_for import get_port

from pgcontext_worker.importing.files import locate
from support.providers import KEY
from support.texts import FILLER, PARITY_PAIRS, REFERENCE_LOGITS, logit
from support.worker import scoring, wait_until

TINY = "cross-encoder/ms-marco-TinyBERT-L2-v2"


@pytest.mark.skipif("INFINITY" not in os.environ, reason="INFINITY does not name an infinity_emb")
def test_a_real_infinity_server(connected, tmp_path, monkeypatch):
    port, log = get_port(None), tmp_path / "infinity.log"
    options = f"v2 --served-model-name m --host 127.0.0.1 --port {port} --api-key {KEY} --no-bettertransformer"
    command = [
        os.environ["INFINITY"],
        *options.split(),
        "--no-model-warmup",
        "--model-id",
        locate(TINY, weights=True),
    ]
    offline = os.environ | {
        "DO_NOT_TRACK": "1",
        "INFINITY_ANONYMOUS_USAGE_STATS": "0",
        "HF_HUB_OFFLINE": "1",
    }
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=offline, stdout=output, stderr=output, cwd=tmp_path
        ) as server,
    ):
        try:
            wait_until(lambda: "Uvicorn running" in log.read_text(), 180)
            manifest = connected("infinity", f"http://127.0.0.1:{port}")
            query, answer = PARITY_PAIRS[0]
            with scoring(manifest) as scorer:
                found = scorer.score(
                    query, [FILLER, "", answer, *(f"text {n}" for n in range(100))]
                )
            assert found.index(max(found)) == 2 and found[1] == 0
            assert logit(found[2]) == pytest.approx(REFERENCE_LOGITS[TINY][0], abs=0.01)
            monkeypatch.setenv("PROVIDER_KEY", "wrong")
            with scoring(manifest) as scorer:
                assert scorer.ask()["error"] == "unavailable" and "key is wrong" in scorer.stop()
        finally:
            server.kill()
