"""Candidates' metadata: values, by filter key, that must equal those of their rows."""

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
        """Return the candidates whose metadata is not that of their row now."""
        if not self._targets:
            return []
        aliases = {key: f"metadata{index}" for index, key in enumerate(self._targets)}

        def outputs(parameters: BindParameters, _: object) -> dict[str, str]:
            return {
                aliases[key]: each.unquoted_sql(parameters, ALIAS)
                for key, each in self._targets.items()
            }

        text_outputs = {
            alias: (
                prefix_sql(f"{alias}::pg_catalog.text", limits.METADATA_VALUE_BYTES),
                self._targets[key].type,
            )
            for key, alias in aliases.items()
        }
        rows = reader.select([each.key for each in candidates], outputs, text_outputs=text_outputs)
        return [
            each
            for each, row in zip(candidates, rows, strict=True)
            if any(
                not row or row[aliases[key]] != value.encode()
                for key, value in each.metadata.items()
            )
        ]
