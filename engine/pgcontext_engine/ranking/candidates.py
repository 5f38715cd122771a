"""The rows that a first stage proposes."""

from typing import NamedTuple

from ..sources.keys import Key

FUSION_K = 60


class Contribution(NamedTuple):
    """What one ranking gave to a fused score."""

    profile: str
    rank: int
    native_score: float | None
    weight: float
    contribution: float


class Candidate(NamedTuple):
    #: Where the caller gave it, from 1.
    position: int
    key: Key
    occurrence_id: int
    fused_rank: int
    fused_score: float
    contributions: list[Contribution]
    #: By filter key, values that must equal the row's.
    metadata: dict[str, str]

    @classmethod
    def at(cls, position: int, key: Key) -> "Candidate":
        """One of which only its place in a list is known."""
        return cls(position, key, position, position, 1 / (FUSION_K + position), [], {})

    @property
    def field(self) -> str:
        """What an error calls it."""
        return f"candidates[{self.position - 1}]"

    def provenance(self) -> dict[str, object]:
        """Its fields in an envelope, and in a result."""
        return {
            "occurrence_id": self.occurrence_id,
            "fused_rank": self.fused_rank,
            "fused_score": self.fused_score,
            "contributions": [each._asdict() for each in self.contributions],
            "metadata": [{"key": key, "value": value} for key, value in self.metadata.items()],
        }
