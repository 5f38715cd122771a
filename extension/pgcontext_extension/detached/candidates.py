"""Parsing the candidates given to prepare, and checking their metadata against their rows."""

from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.errors import invalid, too_large
from pgcontext_engine.ranking.candidates import FUSION_K, Candidate, Contribution
from pgcontext_engine.session import BindParameters
from pgcontext_engine.sources import filters, keys
from pgcontext_engine.sources.binding import Binding
from pgcontext_engine.sources.keys import KeyColumns
from pgcontext_engine.sources.lookups import ALIAS
from pgcontext_engine.sources.rows import RowReader, prefix_sql

KEY_FIELDS = ("point_id", "source_key")
PROVENANCE_FIELDS = ("occurrence_id", "fused_rank", "fused_score", "contributions", "metadata")
OPTIONAL_CONTRIBUTION_FIELDS = ("native_score", "weight", "contribution")


def parse(document: object, key_columns: KeyColumns) -> list[Candidate]:
    if document is None:
        return []
    candidates: dict[int, Candidate] = {}
    for index, entry in enumerate(values.array(document, "candidates", limits.CANDIDATES)):
        field = f"candidates[{index}]"
        if isinstance(entry, dict):
            candidate = _parse_object(entry, index + 1, field, key_columns)
        else:
            key = keys.from_json(entry, len(key_columns.names), field)
            candidate = Candidate.at(index + 1, key)
        if candidate.occurrence_id in candidates:
            raise invalid(f"{field} repeats an occurrence_id", "Give each candidate its own.")
        candidates[candidate.occurrence_id] = candidate
    max_keys = limits.METADATA_KEYS
    if len({key for each in candidates.values() for key in each.metadata}) > max_keys:
        raise too_large(f"candidates use more than {max_keys} metadata keys", "Send fewer.")
    return list(candidates.values())


def _parse_object(entry: object, position: int, field: str, key_columns: KeyColumns) -> Candidate:
    given = values.record(entry, field, optional=KEY_FIELDS + PROVENANCE_FIELDS)
    if ("point_id" in given) == ("source_key" in given):
        raise invalid(f"{field} needs one of point_id and source_key", "Name the row once.")
    if "source_key" in given:
        key = keys.from_json(given["source_key"], len(key_columns.names), f"{field}.source_key")
    elif key_columns.is_one_integer:
        key = (str(values.integer(given["point_id"], f"{field}.point_id", -limits.INT64 - 1)),)
    else:
        raise invalid(f"{field}.point_id needs a key that is one integer", "Use source_key.")
    rank = values.integer(given.get("fused_rank", position), f"{field}.fused_rank")
    return Candidate(
        position,
        key,
        values.integer(given.get("occurrence_id", position), f"{field}.occurrence_id"),
        rank,
        values.number(given.get("fused_score", 1 / (FUSION_K + rank)), f"{field}.fused_score"),
        _contributions(given.get("contributions", []), f"{field}.contributions"),
        _metadata(given.get("metadata", []), f"{field}.metadata"),
    )


def _contributions(document: object, parent: str) -> list[Contribution]:
    contributions = []
    for index, entry in enumerate(values.array(document, parent, limits.CONTRIBUTIONS)):
        field = f"{parent}[{index}]"
        given = values.record(entry, field, ("profile", "rank"), OPTIONAL_CONTRIBUTION_FIELDS)
        profile = values.name(given["profile"], f"{field}.profile")
        rank = values.integer(given["rank"], f"{field}.rank")
        native = given.get("native_score")
        if native is not None:
            native = values.number(native, f"{field}.native_score")
        weight = values.number(given.get("weight", 1.0), f"{field}.weight")
        share = given.get("contribution", weight / (FUSION_K + rank))
        share = values.number(share, f"{field}.contribution")
        contributions.append(Contribution(profile, rank, native, weight, share))
    return contributions


def _metadata(document: object, parent: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for index, entry in enumerate(values.array(document, parent, limits.METADATA_KEYS)):
        field = f"{parent}[{index}]"
        given = values.record(entry, field, ("key", "value"))
        key = values.name(given["key"], f"{field}.key")
        if key in pairs:
            raise invalid(f"{field} repeats a key", "Give each key once.")
        pairs[key] = values.string(given["value"], f"{field}.value", limits.METADATA_VALUE_BYTES)
    return pairs


class MetadataCheck:
    def __init__(self, binding: Binding, candidates: list[Candidate]) -> None:
        self._targets: dict[str, filters.FilterTarget] = {}
        for each in candidates:
            for index, key in enumerate(each.metadata):
                if key not in self._targets:
                    field = f"{each.field}.metadata[{index}].key"
                    self._targets[key] = filters.resolve_target(binding, key, field)

    def mismatches(self, reader: RowReader, candidates: list[Candidate]) -> list[Candidate]:
        if not self._targets:
            return []
        aliases = {key: f"metadata{index}" for index, key in enumerate(self._targets)}
        targets = {aliases[key]: target for key, target in self._targets.items()}

        def outputs(parameters: BindParameters, _: object) -> dict[str, str]:
            return {alias: each.unquoted_sql(parameters, ALIAS) for alias, each in targets.items()}

        def matches(candidate: Candidate, row: dict[str, Any] | None) -> bool:
            pairs = candidate.metadata.items()
            return all(row and row[aliases[key]] == value.encode() for key, value in pairs)

        prefixes = {
            alias: (
                prefix_sql(f"{alias}::pg_catalog.text", limits.METADATA_VALUE_BYTES),
                [each.type],
            )
            for alias, each in targets.items()
        }
        rows = reader.select([each.key for each in candidates], outputs, typed=prefixes)
        return [each for each, row in zip(candidates, rows, strict=True) if not matches(each, row)]
