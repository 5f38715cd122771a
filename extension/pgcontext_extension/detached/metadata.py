"""Checking that candidates' metadata equals their rows' values for the same filter keys."""

from typing import Any

from pgcontext_engine import limits
from pgcontext_engine.ranking.candidates import Candidate
from pgcontext_engine.session import BindParameters
from pgcontext_engine.sources import filters
from pgcontext_engine.sources.binding import Binding
from pgcontext_engine.sources.lookups import ALIAS
from pgcontext_engine.sources.rows import RowReader, prefix_sql


class MetadataCheck:
    def __init__(self, binding: Binding, candidates: list[Candidate]) -> None:
        self._targets: dict[str, filters.FilterTarget] = {}
        for each in candidates:
            for index, key in enumerate(each.metadata):
                if key not in self._targets:
                    field = f"{each.field}.metadata[{index}].key"
                    self._targets[key] = filters.resolve_target(binding, key, field)

    def mismatches(self, reader: RowReader, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates whose metadata differs from their row's current values."""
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
            alias: (prefix_sql(f"{alias}::pg_catalog.text", limits.METADATA_VALUE_BYTES), each.type)
            for alias, each in targets.items()
        }
        rows = reader.select([each.key for each in candidates], outputs, text_outputs=prefixes)
        return [each for each, row in zip(candidates, rows, strict=True) if not matches(each, row)]
