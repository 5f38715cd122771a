"""The sentence-transformers adapter. `make test-torch` installs what these need."""

import json

import pytest

from support.embedders import REFERENCE_VECTORS, TEXTS, VARIANTS, model_folder
from support.texts import FILLER, PARITY_PAIRS, REFERENCE_LOGITS, logit
from support.worker import run_worker, scoring
from tools import models

library = pytest.importorskip("sentence_transformers", reason="run `make test-torch`")
transformers = pytest.importorskip("transformers")

TINY = "cross-encoder/ms-marco-TinyBERT-L2-v2"


def predict(model, pairs, **options):
    return (
        library.CrossEncoder(str(model))
        .predict(pairs, activation_fn=lambda logits: logits, **options)
        .tolist()
    )


@pytest.mark.parametrize("model", REFERENCE_LOGITS)
def test_the_reference_logits_are_the_librarys(model):
    assert predict(model, PARITY_PAIRS) == pytest.approx(REFERENCE_LOGITS[model], abs=0.0005)


def test_real_model_with_an_instruction_and_a_long_text():
    instruction = "Find the answer: "
    with scoring(models.imported(TINY, "--instruction", instruction)) as scorer:
        query, answer = PARITY_PAIRS[0]
        alone, buried, filler, blank = scorer.score(
            query, [answer, f"{FILLER} {answer}", FILLER, " "]
        )
        assert logit(alone) == pytest.approx(
            predict(TINY, [(query, answer)], prompt=instruction)[0], abs=0.001
        )
        assert buried > 100 * filler and blank == 0
        assert scorer.score("refund " * 9000, [answer, FILLER, "\u200b"])
        assert scorer.stop() == ""


def save_electra(folder, kind):
    config = transformers.ElectraConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        num_labels=1,
        initializer_range=0.5,
    )
    kind(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(folder)
    return folder


def test_another_architecture_runs_from_verified_files_only(tmp_path):
    source = save_electra(tmp_path / "source", transformers.ElectraForSequenceClassification)
    assert run_worker("import", source, "--out", tmp_path / "out").returncode == 0
    manifest, copy = tmp_path / "out/manifest.json", tmp_path / "out/sentence-transformers"
    (copy / "modules.json").write_text("not listed, so not read")
    with scoring(manifest) as scorer:
        found = [logit(scorer.score(query, [text])[0]) for query, text in PARITY_PAIRS[:3]]
    assert found == pytest.approx(predict(source, PARITY_PAIRS[:3]), abs=0.001)
    assert (
        run_worker(
            "score", "--manifest", models.variant(manifest, tmp_path / "odd", device="abacus")
        ).returncode
        == 78
    )
    (copy / "config.json").write_text((copy / "config.json").read_text().replace("32", "64"))
    assert run_worker("score", "--manifest", manifest).returncode == 78


def test_a_model_without_a_scoring_head_is_refused(tmp_path):
    done = run_worker(
        "import",
        save_electra(tmp_path / "source", transformers.ElectraModel),
        "--out",
        tmp_path / "out",
    )
    assert done.returncode == 78 and b"scoring head" in done.stderr


def test_a_models_own_code_never_runs(tmp_path):
    source = save_electra(tmp_path / "source", transformers.ElectraForSequenceClassification)
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    (source / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert run_worker("import", source, "--out", tmp_path / "out").returncode == 78
    assert not (tmp_path / "ran").exists()


def encode(folder, purpose):
    model = library.SentenceTransformer(str(folder))
    return getattr(model, f"encode_{purpose}")(TEXTS, normalize_embeddings=True)


@pytest.mark.parametrize(("variant", "purpose"), REFERENCE_VECTORS)
def test_the_reference_vectors_are_the_librarys(variant, purpose, tmp_path):
    found = encode(model_folder(tmp_path, **VARIANTS[variant]), purpose)[:, :2].ravel().tolist()
    assert found == pytest.approx(REFERENCE_VECTORS[variant, purpose], abs=0.0001)


def test_an_embedding_model_that_only_the_library_runs(tmp_path):
    source = model_folder(tmp_path / "source", "max_tokens", {"query": "Find: "})
    assert run_worker("import", source, "--out", tmp_path / "out").returncode == 0
    manifest = tmp_path / "out/manifest.json"
    assert json.loads(manifest.read_text())["adapter"] == "sentence_transformers_embedder_v1"
    with scoring(manifest) as worker:
        for purpose in ("query", "document"):
            cosines = (encode(source, purpose) * worker.embed(TEXTS, purpose)).sum(axis=1)
            assert cosines.min() > 0.9999
