"""A candidate row on its way through release, scoring and recheck."""

from __future__ import annotations

from . import limits, values
from .errors import invalid, too_large
from .hints import Any, Record

FUSION_K = 60
FIELDS = (
    "point_id",
    "source_key",
    "occurrence_id",
    "fused_rank",
    "fused_score",
    "contributions",
    "metadata",
)


class Candidate:
    def __init__(self, position: int, key: str) -> None:
        self.position = position
        self.key = key
        self.occurrence_id = self.point_id = self.fused_rank = position
        self.fused_score = 1 / (FUSION_K + position)
        self.contributions: list[Record] = []
        self.metadata: list[Record] = []
        # Set on release: the row as it was then.
        self.version = 1
        self.digest = ""
        self.text = ""
        self.truncated = False

    def freeze(self) -> list[Any]:
        """What a stored request keeps. It holds no text."""
        return [getattr(self, field) for field in _FROZEN]

    @classmethod
    def thaw(cls, frozen: list[Any]) -> Candidate:
        candidate = cls.__new__(cls)
        vars(candidate).update(zip(_FROZEN, frozen, strict=True))
        return candidate


_FROZEN = (
    "position",
    "key",
    "occurrence_id",
    "point_id",
    "fused_rank",
    "fused_score",
    "contributions",
    "metadata",
    "version",
    "digest",
)


def parse(document: object, integer_keys: bool) -> list[Candidate]:
    if document is None:
        return []
    candidates = []
    occurrences = set()
    for index, entry in enumerate(values.array(document, "candidates", limits.CANDIDATES)):
        field = f"candidates[{index}]"
        if isinstance(entry, dict):
            candidate = _parse_object(entry, index + 1, field, integer_keys)
        else:
            candidate = Candidate(index + 1, values.scalar_text(entry, field))
        if candidate.occurrence_id in occurrences:
            raise invalid(f"{field} repeats an occurrence_id", "Give each candidate its own.")
        occurrences.add(candidate.occurrence_id)
        candidates.append(candidate)
    if len({pair["key"] for each in candidates for pair in each.metadata}) > limits.METADATA_KEYS:
        raise too_large(
            f"candidates use more than {limits.METADATA_KEYS} metadata keys", "Send fewer."
        )
    return candidates


def _parse_object(entry: object, position: int, field: str, integer_keys: bool) -> Candidate:
    given = values.record(entry, field, optional=FIELDS)
    if ("point_id" in given) == ("source_key" in given):
        raise invalid(f"{field} needs one of point_id and source_key", "Name the row once.")
    if "source_key" in given:
        key = values.scalar_text(given["source_key"], f"{field}.source_key")
    elif integer_keys:
        key = str(values.integer(given["point_id"], f"{field}.point_id", -limits.INT64 - 1))
    else:
        raise invalid(f"{field}.point_id needs an integer primary key", "Use source_key.")
    candidate = Candidate(position, key)
    candidate.occurrence_id = values.integer(
        given.get("occurrence_id", position), f"{field}.occurrence_id"
    )
    rank = candidate.fused_rank = values.integer(
        given.get("fused_rank", position), f"{field}.fused_rank"
    )
    candidate.fused_score = values.number(
        given.get("fused_score", 1 / (FUSION_K + rank)), f"{field}.fused_score"
    )
    if "contributions" in given:
        candidate.contributions = _contributions(given["contributions"], f"{field}.contributions")
    if "metadata" in given:
        candidate.metadata = _metadata(given["metadata"], f"{field}.metadata")
    return candidate


def _contributions(document: object, parent: str) -> list[Record]:
    contributions = []
    for index, entry in enumerate(values.array(document, parent, limits.CONTRIBUTIONS)):
        field = f"{parent}[{index}]"
        given = values.record(
            entry, field, ("profile", "rank"), ("native_score", "weight", "contribution")
        )
        rank = values.integer(given["rank"], f"{field}.rank")
        weight = values.number(given.get("weight", 1.0), f"{field}.weight")
        share = given.get("contribution", weight / (FUSION_K + rank))
        native = given.get("native_score")
        if native is not None:
            native = values.number(native, f"{field}.native_score")
        contributions.append(
            {
                "profile": values.name(given["profile"], f"{field}.profile"),
                "rank": rank,
                "native_score": native,
                "weight": weight,
                "contribution": values.number(share, f"{field}.contribution"),
            }
        )
    return contributions


def _metadata(document: object, parent: str) -> list[Record]:
    pairs: list[Record] = []
    for index, entry in enumerate(values.array(document, parent, limits.METADATA_KEYS)):
        field = f"{parent}[{index}]"
        given = values.record(entry, field, ("key", "value"))
        key = values.name(given["key"], f"{field}.key")
        if any(pair["key"] == key for pair in pairs):
            raise invalid(f"{field} repeats a key", "Give each key once.")
        value = values.string(given["value"], f"{field}.value", limits.METADATA_VALUE_BYTES)
        pairs.append({"key": key, "value": value})
    return pairs
