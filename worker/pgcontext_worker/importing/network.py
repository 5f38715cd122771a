"""An encoder and its head, in terms that are the same for every family."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..windows import Vectors


class Linear(NamedTuple):
    #: Of shape (inputs, outputs).
    weight: Vectors
    bias: Vectors


class Norm(NamedTuple):
    gain: Vectors
    shift: Vectors
    epsilon: float


#: One part of a head.
Step = Linear | Norm | Literal["Tanh", "Gelu"]


@dataclass(frozen=True)
class Attention:
    heads: int
    #: The base of its rotary positions, if it has them.
    theta: float | None = None
    #: How far to either side a token looks, if not at all of them.
    reach: int | None = None


@dataclass(frozen=True)
class Layer:
    attention: Attention
    #: To queries, keys and values.
    projections: list[Linear]
    merge: Linear
    after_attention: Norm
    #: A second one is a gate, which multiplies the first one's GELU.
    ups: list[Linear]
    down: Linear
    after_down: Norm


@dataclass(frozen=True)
class Network:
    words: Vectors
    #: It has a row for each token that the model can take.
    positions: Vectors
    types: Vectors
    after_embedding: Norm
    layers: list[Layer]
    #: From narrower embeddings to the layers' width.
    widening: Linear | None = None
    #: Whether a block adds to the last block's raw sum, rather than to the norm of it.
    carries_sums: bool = False
    pooling: str = "cls"
    head: tuple[Step, ...] = ()
