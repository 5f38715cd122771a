"""Small rerankers of each family, with random weights, and sentence-transformers' logits for them."""

import json

from support import random_models

SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 96,
}
BIASES = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True)
NEWER_FILES = {
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "default", "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
    "local_attention": 16,
    "classifier_pooling": "cls",
}


def with_a_default_prompt(folder):
    settings = {
        "model_type": "CrossEncoder",
        "prompts": {"a": "Find: "},
        "default_prompt_name": "a",
    }
    random_models.modular(folder, **SMALL)
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    return folder


def classifier(family, **changes):
    return lambda folder: random_models.classifier(folder, family, **SMALL | changes)


MAKERS = {
    "roberta": classifier("roberta"),
    "electra": classifier("electra", embedding_size=32),
    "modernbert": classifier("modernbert"),
    "modernbert, newer files": classifier("modernbert", **BIASES, **NEWER_FILES),
    "ettin": lambda folder: random_models.modular(folder, **random_models.ETTIN),
    "default prompt": with_a_default_prompt,
}
# For PARITY_PAIRS, cut to 512 tokens. test_torch.py checks them against the library itself.
REFERENCE_LOGITS = {
    "roberta": [-0.3711, -0.4089, -0.2317, -0.2251, -0.1806],
    "electra": [-0.6292, -0.7682, -0.7919, -0.8311, -0.2574],
    "modernbert": [-1.2774, -1.3435, -0.2582, -0.7583, -0.7834],
    "modernbert, newer files": [-0.7037, -0.1647, -0.64, -0.6477, 0.085],
    "ettin": [0.6654, -0.2688, 0.0579, -0.3264, 0.373],
    "default prompt": [-0.8684, 0.0305, -0.0143, -0.0914, -0.472],
}
