import json

import numpy as np
import pytest

from pgcontext_worker.encoder import CrossEncoder, Vocabulary
from pgcontext_worker.importing import fast_path, pipelines, quantization
from pgcontext_worker.importing.graph import EncoderGraph
from support.embedders import model_folder
from support.families import MAKERS, REFERENCE_LOGITS
from support.texts import FILLER, PARITY_PAIRS, logit
from support.worker import run_worker, scoring
from tools import models


def imported(kind, folder):
    source = MAKERS[kind](folder / "source")
    done = run_worker("import", source, "--out", folder / "out", "--precision", "float32")
    assert done.returncode == 0, done.stderr
    return folder / "out/manifest.json"


@pytest.mark.slow
@pytest.mark.parametrize("kind", MAKERS)
def test_float32_matches_sentence_transformers(kind, tmp_path):
    manifest = imported(kind, tmp_path)
    assert json.loads(manifest.read_text())["adapter"] == "onnx_cross_encoder_v1"
    with scoring(models.variant(manifest, tmp_path / "cutting", max_windows=0)) as scorer:
        found = [logit(scorer.score(query, [text])[0]) for query, text in PARITY_PAIRS]
    assert found == pytest.approx(REFERENCE_LOGITS[kind], abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["electra", "modernbert, newer files"])
def test_every_int8_variant_is_near_float32(kind, tmp_path):
    network = pipelines.load(MAKERS[kind](tmp_path)).network()
    tables = fast_path.embedding_tables(network, np.float32)
    vocabulary = Vocabulary((tmp_path / "tokenizer.json").read_bytes(), tables, 512)
    calibration = quantization.calibrate(network, vocabulary, embeds=False)
    for name, ops in fast_path.int8_variants(network, calibration, embeds=False):
        if not name.startswith("signed"):  # Those may overflow, and `import` then passes them by.
            encoder = CrossEncoder(EncoderGraph(network, ops).serialize([]), vocabulary, 0)
            found = [encoder.logit(vocabulary.tokens(query), text) for query, text in PARITY_PAIRS]
            assert found == pytest.approx(REFERENCE_LOGITS[kind], abs=0.06), name


@pytest.mark.slow
def test_a_model_of_8192_positions_reads_512_unless_the_manifest_says_more(tmp_path):
    manifest = imported("modernbert", tmp_path)
    texts = [f"{FILLER[:4000]} {ending}" for ending in ("cats", "dogs and birds")]
    for index, (settings, distinct) in enumerate([({}, 1), ({"max_tokens": 2048}, 2)]):
        variant = models.variant(manifest, tmp_path / str(index), max_windows=0, **settings)
        with scoring(variant) as scorer:
            assert len(set(scorer.score("animals", texts))) == distinct


def test_an_empty_prompt_is_not_replaced_by_the_default_one(tmp_path):
    settings = {"prompts": {"query": "Q: ", "document": ""}, "default_prompt_name": "query"}
    (model_folder(tmp_path) / "config_sentence_transformers.json").write_text(json.dumps(settings))
    assert pipelines.load(tmp_path).prompts == {"query": "Q: ", "document": ""}
