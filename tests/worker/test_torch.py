"""The sentence-transformers adapter. `make test-torch` installs what these need."""

import json

import pytest

from support import families, random_models
from support.embedders import REFERENCE_VECTORS, TEXTS, VARIANTS, model_folder
from support.texts import FILLER, PARITY_PAIRS, REFERENCE_LOGITS, logit
from support.worker import run_worker, scoring
from tools import models

library = pytest.importorskip("sentence_transformers", reason="run `make test-torch`")
transformers = pytest.importorskip("transformers")

TINY = "cross-encoder/ms-marco-TinyBERT-L2-v2"
MULTILINGUAL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


def predict(model, pairs, **options):
    return (
        library.CrossEncoder(str(model), max_length=512)
        .predict(pairs, activation_fn=lambda logits: logits, **options)
        .tolist()
    )


@pytest.mark.parametrize("model", REFERENCE_LOGITS)
def test_the_reference_logits_are_the_librarys(model):
    assert predict(model, PARITY_PAIRS) == pytest.approx(REFERENCE_LOGITS[model], abs=0.0005)


@pytest.mark.parametrize("options", [("--device", "cpu"), ("--precision", "float32")])
def test_real_model_with_an_instruction_and_a_long_text(options):
    instruction = "Find the answer: "
    with scoring(models.imported(TINY, "--instruction", instruction, *options)) as scorer:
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


@pytest.mark.parametrize("kind", families.MAKERS)
def test_the_families_reference_logits_are_the_librarys(kind, tmp_path):
    found = predict(families.MAKERS[kind](tmp_path), PARITY_PAIRS)
    assert found == pytest.approx(families.REFERENCE_LOGITS[kind], abs=0.0002)


@pytest.mark.parametrize("family", random_models.PUBLISHED)
def test_each_family_at_its_real_size_with_trained_weights(family, tmp_path):
    source = random_models.PUBLISHED[family]
    if family == "modernbert":  # What is published is an encoder, so it gets a random head.
        source = random_models.classifier(tmp_path / "source", family, trained_encoder=True)
    pairs = [*PARITY_PAIRS, (" spaces around ", "\n and here  ")]
    done = run_worker("import", source, "--out", tmp_path / "out", "--precision", "float32")
    assert done.returncode == 0, done.stderr
    manifest = models.variant(tmp_path / "out/manifest.json", tmp_path / "cutting", max_windows=0)
    with scoring(manifest) as scorer:
        found = [logit(scorer.score(query, [text])[0]) for query, text in pairs]
    assert found == pytest.approx(predict(source, pairs), abs=0.001)


def test_a_default_prompt_counts_through_the_library_too(tmp_path):
    source = families.MAKERS["default prompt"](tmp_path / "source")
    assert run_worker("import", source, "--out", tmp_path, "--device", "cpu").returncode == 0
    with scoring(tmp_path / "manifest.json") as scorer:
        found = [logit(scorer.score(query, [text])[0]) for query, text in PARITY_PAIRS[:3]]
    assert found == pytest.approx(families.REFERENCE_LOGITS["default prompt"][:3], abs=0.001)


def test_a_plain_chat_template_is_refused(tmp_path):
    source = families.MAKERS["roberta"](tmp_path / "source")
    (source / "chat_template.jinja").write_text(
        "{% for each in messages if each.role == 'user' %}{{ each.content }}{% endfor %}"
    )
    done = run_worker("import", source, "--out", tmp_path / "out")
    assert done.returncode == 78 and b"chat template takes no query" in done.stderr


def save_other(folder, kind):
    config = transformers.DistilBertConfig(
        dim=32,
        n_layers=1,
        n_heads=2,
        hidden_dim=32,
        num_labels=1,
        initializer_range=0.5,
    )
    kind(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(folder)
    return folder


def test_another_architecture_runs_from_verified_files_only(tmp_path):
    source = save_other(tmp_path / "source", transformers.DistilBertForSequenceClassification)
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
        save_other(tmp_path / "source", transformers.DistilBertModel),
        "--out",
        tmp_path / "out",
    )
    assert done.returncode == 78 and b"scoring head" in done.stderr


def test_a_models_own_code_never_runs(tmp_path):
    source = save_other(tmp_path / "source", transformers.DistilBertForSequenceClassification)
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


def test_an_embedding_model_with_a_dense_module_takes_the_fast_path(tmp_path):
    model = library.SentenceTransformer(models.EMBEDDER)
    modules = [model[0], model[1], library.models.Dense(384, 48), model[2]]
    library.SentenceTransformer(modules=modules).save(str(source := tmp_path / "source"))
    assert run_worker("import", source, "--out", tmp_path, "--precision", "float32").returncode == 0
    assert json.loads((tmp_path / "manifest.json").read_text())["adapter"] == "onnx_embedder_v1"
    with scoring(tmp_path / "manifest.json") as worker:
        assert (encode(source, "query") * worker.embed(TEXTS)).sum(axis=1).min() > 0.9999


@pytest.mark.parametrize("family", ["roberta", "electra", "modernbert", "xlm-roberta"])
def test_an_embedding_model_of_each_family(family, tmp_path):
    made = families.MAKERS[family](tmp_path / "made") if family in families.MAKERS else MULTILINGUAL
    encoder = library.models.Transformer(str(made), max_seq_length=512)
    modules = [encoder, library.models.Pooling(encoder.auto_model.config.hidden_size, "mean")]
    library.SentenceTransformer(modules=modules).save(str(source := tmp_path / "source"))
    done = run_worker("import", source, "--out", tmp_path, "--precision", "float32")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "manifest.json").read_text())["adapter"] == "onnx_embedder_v1"
    with scoring(tmp_path / "manifest.json") as worker:
        assert worker.embed(TEXTS) == pytest.approx(encode(source, "query"), abs=0.0001)


def test_a_modular_reranker_as_the_library_saves_it(tmp_path):
    made = families.MAKERS["default prompt"](tmp_path / "made")
    library.CrossEncoder(str(made)).save(str(source := tmp_path / "source"))
    assert run_worker("import", source, "--out", tmp_path, "--precision", "float32").returncode == 0
    assert (
        json.loads((tmp_path / "manifest.json").read_text())["adapter"] == "onnx_cross_encoder_v1"
    )
    with scoring(tmp_path / "manifest.json") as scorer:
        found = [logit(scorer.score(query, [text])[0]) for query, text in PARITY_PAIRS[:3]]
    assert found == pytest.approx(predict(source, PARITY_PAIRS[:3]), abs=0.001)


@pytest.mark.parametrize("name", ["small-english", "97m-multilingual"])
def test_trained_modernbert_embedders(name, tmp_path):
    model = f"ibm-granite/granite-embedding-{name}-r2"
    texts = [*TEXTS, FILLER[:1500], "Die Rückerstattung dauert fünf Tage. 退款需要五天。"]
    reference = library.SentenceTransformer(model, model_kwargs={"dtype": "float32"})
    reference.max_seq_length = 512
    expected = reference.encode(texts, normalize_embeddings=True)
    for options, least in ((("--precision", "float32"), 0.99999), ((), 0.995)):
        manifest = models.imported(model, *options)
        assert json.loads(manifest.read_text())["adapter"] == "onnx_embedder_v1"
        with scoring(manifest) as worker:
            assert (expected * worker.embed(texts, "document")).sum(axis=1).min() > least
