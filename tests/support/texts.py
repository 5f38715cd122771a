"""Texts for the real models, and what sentence-transformers makes of them."""

import math
import random

_random = random.Random(0)
_WHO = [
    "The gardener",
    "A young baker",
    "Our neighbour",
    "The old sailor",
    "Every violinist",
    "The night nurse",
]
_DID = ["painted", "carried", "sold", "measured", "photographed", "wrapped", "forgot"]
_WHAT = [
    "a wooden chair",
    "seven green apples",
    "the copper kettle",
    "a long woollen scarf",
    "two paper lanterns",
]
_WHERE = [
    "near the harbour",
    "before the storm",
    "in the market square",
    "on a quiet Sunday",
    "behind the mill",
]
# Some 4,400 words about nothing that any test asks.
FILLER = " ".join(
    " ".join(map(_random.choice, (_WHO, _DID, _WHAT, _WHERE))) + "." for _ in range(450)
)
_WORDS = FILLER.split()

PARITY_PAIRS = [
    ("how long do refunds take", "Refunds are paid within five working days."),
    ("Wo ist der Bahnhof?", "Der Bahnhof liegt hinter dem Rathaus.\n역은 시청 뒤에 있습니다."),
    ("who sold the kettle", " ".join(_WORDS[:200])),
    ("who sold the kettle", " ".join(_WORDS[:900])),
    (" ".join(_WORDS[:700]), "The baker sold the copper kettle."),
]
# test_torch.py checks these against the library itself.
REFERENCE_LOGITS = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": [7.9216, 2.4726, -1.1022, -0.3992, -1.2782],
    "cross-encoder/ms-marco-TinyBERT-L2-v2": [6.9373, 5.3018, -3.5057, -3.2097, -8.4895],
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": [4.6871, 5.4318, -2.4297, 0.1928, 10.5463],
}


def logit(score):
    return math.log(score / (1 - score))
