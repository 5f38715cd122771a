"""The architectures of the fast path: what each one calls its weights, and how its head goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .files import Weights
from .network import Attention, Layer, Linear, Network, Step

Config = dict[str, Any]


def _bert(config: Config, weights: Weights) -> Network:
    epsilon = config.get("layer_norm_eps", 1e-12)

    def layer(name: str) -> Layer:
        parts = ("query", "key", "value")
        return Layer(
            Attention(config["num_attention_heads"]),
            [weights.linear(f"{name}.attention.self.{each}") for each in parts],
            weights.linear(f"{name}.attention.output.dense"),
            weights.norm(f"{name}.attention.output.LayerNorm", epsilon),
            [weights.linear(f"{name}.intermediate.dense")],
            weights.linear(f"{name}.output.dense"),
            weights.norm(f"{name}.output.LayerNorm", epsilon),
        )

    return Network(
        weights.table("embeddings.word_embeddings"),
        weights.table("embeddings.position_embeddings"),
        weights.table("embeddings.token_type_embeddings"),
        weights.norm("embeddings.LayerNorm", epsilon),
        [layer(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"])],
    )


def _roberta(config: Config, weights: Weights) -> Network:
    network = _bert(config, weights)
    return replace(network, positions=network.positions[config.get("pad_token_id", 1) + 1 :])


def _electra(config: Config, weights: Weights) -> Network:
    network = _bert(config, weights)
    is_narrow = network.words.shape[1] != config["hidden_size"]
    return replace(network, widening=weights.linear("embeddings_project") if is_narrow else None)


def _modernbert(config: Config, weights: Weights) -> Network:
    count, epsilon = config["num_hidden_layers"], config.get("norm_eps", 1e-5)
    attention_bias, mlp_bias, norm_bias = (
        config.get(f"{part}_bias", False) for part in ("attention", "mlp", "norm")
    )

    def layer(index: int) -> Layer:
        name = f"layers.{index}"
        # Its norms come before their blocks, which is after the blocks before those.
        following = f"layers.{index + 1}.attn_norm" if index + 1 < count else "final_norm"
        return Layer(
            _modern_attention(config, index),
            _split(weights.linear(f"{name}.attn.Wqkv", attention_bias), 3),
            weights.linear(f"{name}.attn.Wo", attention_bias),
            weights.norm(f"{name}.mlp_norm", epsilon, norm_bias),
            _split(weights.linear(f"{name}.mlp.Wi", mlp_bias), 2),
            weights.linear(f"{name}.mlp.Wo", mlp_bias),
            weights.norm(following, epsilon, norm_bias),
        )

    return Network(
        weights.table("embeddings.tok_embeddings"),
        np.zeros((config.get("max_position_embeddings", 8192), 1), np.float32),
        np.zeros((1, 1), np.float32),
        weights.norm("embeddings.norm", epsilon, norm_bias),
        [layer(index) for index in range(count)],
        carries_sums=True,
    )


def _modern_attention(config: Config, index: int) -> Attention:
    """Newer files list each layer's kind and each kind's positions. Older ones give a rule."""
    if kinds := config.get("layer_types"):
        is_local = kinds[index] == "sliding_attention"
    else:
        is_local = index % config.get("global_attn_every_n_layers", 3) != 0
    if is_local:
        kind, older = "sliding_attention", config.get("local_rope_theta", 10_000)
    else:
        kind, older = "full_attention", config.get("global_rope_theta", 160_000)
    newer: Config = (config.get("rope_parameters") or {}).get(kind) or {}
    reach = config.get("local_attention", 128) // 2 if is_local else None
    return Attention(config["num_attention_heads"], float(newer.get("rope_theta") or older), reach)


def _split(linear: Linear, parts: int) -> list[Linear]:
    return list(map(Linear, np.split(linear.weight, parts, axis=1), np.split(linear.bias, parts)))


def _modern_head(config: Config, weights: Weights) -> tuple[Step, ...]:
    return (
        weights.linear("head.dense", config.get("classifier_bias", False)),
        "Gelu",
        weights.norm("head.norm", config.get("norm_eps", 1e-5), config.get("norm_bias", False)),
        weights.linear("classifier"),
    )


def _two_layers(
    first: str, activation: Step, second: str
) -> Callable[[Config, Weights], tuple[Step, ...]]:
    return lambda _, weights: (weights.linear(first), activation, weights.linear(second))


@dataclass(frozen=True)
class Family:
    #: What its classes' names begin with.
    name: str
    #: What a classifier puts before the names of its encoder's weights.
    prefix: str
    encoder: Callable[[Config, Weights], Network]
    head: Callable[[Config, Weights], tuple[Step, ...]]
    #: The setting that says how its classifier pools, if not by the first token.
    pooling_setting: str = ""


ROBERTAS_HEAD = _two_layers("classifier.dense", "Tanh", "classifier.out_proj")
FAMILIES = {
    "bert": Family("Bert", "bert.", _bert, _two_layers("pooler.dense", "Tanh", "classifier")),
    "roberta": Family("Roberta", "roberta.", _roberta, ROBERTAS_HEAD),
    "xlm-roberta": Family("XLMRoberta", "roberta.", _roberta, ROBERTAS_HEAD),
    "electra": Family(
        "Electra",
        "electra.",
        _electra,
        _two_layers("classifier.dense", "Gelu", "classifier.out_proj"),
    ),
    "modernbert": Family("ModernBert", "model.", _modernbert, _modern_head, "classifier_pooling"),
}
#: Any other value of these changes the arithmetic.
USUAL_SETTINGS = {
    "hidden_act": "gelu",
    "hidden_activation": "gelu",
    "classifier_activation": "gelu",
    "is_decoder": False,
    "is_causal": False,
    "rope_scaling": None,
    "quantization_config": None,
}


def obstacle(config: Config) -> str | None:
    """Why the fast path cannot run a model of this configuration."""
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        return f"its architecture is {kind}"
    # ModernBERT's files have this setting too, and it means nothing there.
    positions = {} if kind == "modernbert" else {"position_embedding_type": "absolute"}
    for setting, usual in (USUAL_SETTINGS | positions).items():
        if config.get(setting, usual) != usual:
            return f"its {setting} is not {usual}"
    rotations = (config.get("rope_parameters") or {}).values()
    if any(
        not isinstance(each, dict) or each.get("rope_type", "default") != "default"
        for each in rotations
    ):
        return "its rotary positions are scaled"
    return None
