"""A real embedding model under other settings, and what sentence-transformers makes of it."""

import json

from pgcontext_worker.importing.files import locate
from tools import models

from .texts import FILLER

TEXTS = ["Refunds are paid within five working days.", "Wo ist der Bahnhof?\n역", FILLER[:9000]]
VARIANTS = {
    "published": {},
    "changed": {"pooling": "cls_token", "prompts": {"query": "Find: "}, "max_tokens": 32},
}
# The first two parts of each text's vector. test_torch.py checks them against the library itself.
REFERENCE_VECTORS = {
    ("published", "query"): [-0.0567, 0.0179, -0.0556, 0.1058, 0.0068, 0.085],
    ("published", "document"): [-0.0567, 0.0179, -0.0556, 0.1058, 0.0068, 0.085],
    ("changed", "query"): [-0.0532, 0.0279, -0.0217, 0.036, 0.0422, 0.066],
    ("changed", "document"): [-0.0363, 0.027, -0.0185, 0.0182, 0.0506, 0.0592],
}


def model_folder(folder, pooling="mean_tokens", prompts=None, max_tokens=256):
    published = locate(models.EMBEDDER, weights=True)
    files = {
        "1_Pooling/config.json": {
            "word_embedding_dimension": 384,
            "pooling_mode_mean_tokens": False,
            f"pooling_mode_{pooling}": True,
        },
        "config_sentence_transformers.json": {"prompts": prompts or {}},
        "sentence_bert_config.json": {"max_seq_length": max_tokens},
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    for path in published.iterdir():
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return folder
