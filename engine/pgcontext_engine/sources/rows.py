"""Reading a source's rows: as the caller, parsed afresh, leaving no lock.

All text that is released or returned comes through here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import limits, values
from ..errors import DatabaseError, bad_state
from ..session import Parameters, Rows, set_local, timed_step
from . import datatypes, lookups
from .binding import Binding
from .keys import Key
from .lookups import ALIAS, column

if TYPE_CHECKING:
    from .filters import Filter, Subject


class Row(NamedTuple):
    """What was not asked for is empty."""

    #: As the table has it, which may be another spelling than the one asked for.
    key: Key
    version: int | None
    digest: bytes
    #: Enough of its start to tell whether it passes the limit, in UTF-8.
    text: bytes
    #: The same of each metadata key's value.
    metadata: dict[str, bytes | None]
    #: JSON text, so that no number loses digits on the way.
    columns: str


class Visibility(NamedTuple):
    key: Key
    passes_filter: bool
    #: Its value in the column that rows are grouped by.
    group: str | None


class Reader:
    """Reads named rows of one source, through one filter."""

    def __init__(
        self,
        binding: Binding,
        row_filter: "Filter | None" = None,
        metadata: "Mapping[str, Subject] | None" = None,
        deadline: float | None = None,
    ) -> None:
        self.binding = binding
        self.filter = row_filter
        #: No read waits for a lock past this time, on the monotonic clock.
        self.deadline = deadline
        #: How much of each text is read.
        self.text_bytes = limits.TEXT_BYTES
        self._metadata = metadata or {}

    def sight(self, keys: Sequence[Key], group_by: str | None = None) -> list[Visibility | None]:
        """For each key, whether the caller sees its row, and whether that passes the filter."""

        def compose(parameters: Parameters, batch: Sequence[Key]) -> str:
            group = f"{column(group_by) if group_by else 'NULL'}::pg_catalog.text"
            outputs = [f"{self.condition(parameters)} AS passes", f"{group} AS grouped"]
            select = lookups.select(self.binding, parameters, batch, outputs)
            return self._printing(select, ["passes", "grouped"])

        return [
            None if row is None else Visibility(self._key(row), row["passes"], row["grouped"])
            for row in self._look_up(keys, compose)
        ]

    def read(
        self,
        keys: Sequence[Key],
        *,
        digest: bool = True,
        text: bool = False,
        columns: Sequence[str] = (),
    ) -> list[Row | None]:
        """For each key, its row, or None where the caller sees none that passes the filter."""

        def compose(parameters: Parameters, batch: Sequence[Key]) -> str:
            outputs = self._outputs(digest, text, columns)
            printed = list(outputs)
            for index, subject in enumerate(self._metadata.values()):
                name = f"metadata{index}"
                outputs[name] = subject.plain_sql(parameters, ALIAS)
                start = _start_of(f"{name}::pg_catalog.text", limits.METADATA_VALUE_BYTES)
                printed.append(f"{start} AS {name}")
            named = [f"{sql} AS {name}" for name, sql in outputs.items()]
            condition = self.condition(parameters)
            select = lookups.select(self.binding, parameters, batch, named, condition)
            return self._printing(select, printed)

        return [
            None if row is None else self._row(row, columns) for row in self._look_up(keys, compose)
        ]

    def read_part(self, key: Key, start: int, length: int) -> Mapping[str, Any] | None:
        """Characters of one row's text, from 0, as `text`. Also its `length` and `version`."""

        def compose(parameters: Parameters, batch: Sequence[Key]) -> str:
            whole = text_sql(self.binding.source.text_columns)
            place = (parameters.bind(each, "pg_catalog.int4") for each in (start + 1, length))
            outputs = self._outputs(False, False, ()) | {
                "text": f"pg_catalog.substr({whole}, {', '.join(place)})",
                "length": f"pg_catalog.length({whole})",
            }
            named = [f"{sql} AS {name}" for name, sql in outputs.items()]
            select = lookups.select(self.binding, parameters, batch, named)
            return self._printing(select, list(outputs))

        return self._look_up([key], compose)[0]

    def _outputs(self, digest: bool, text: bool, columns: Sequence[str]) -> dict[str, str]:
        source = self.binding.source
        outputs = {"version": column(source.version_column) if source.version_column else "1"}
        whole = text_sql(source.text_columns)
        if digest:
            outputs["digest"] = digest_sql(source.text_columns)
        if text:
            outputs["text"] = _start_of(whole, self.text_bytes)
        for index, name in enumerate(columns):
            to_json = "to_json" if self._is_loose(name) else "to_jsonb"
            outputs[f"column{index}"] = f"pg_catalog.{to_json}({column(name)})::pg_catalog.text"
        return outputs

    def condition(self, parameters: Parameters) -> str:
        return self.filter.sql(parameters, ALIAS) if self.filter else "true"

    def _printing(self, select: str, outputs: Sequence[str]) -> str:
        key = self.binding.key
        types = key.types + [each.type for each in self._metadata.values()]
        return datatypes.printing(select, ["n", *key.printed, *outputs], types)

    def _key(self, row: Mapping[str, Any]) -> Key:
        key = self.binding.key.from_row(row)
        assert key is not None  # It was found by equality.
        return key

    def _row(self, row: Mapping[str, Any], columns: Sequence[str]) -> Row:
        return Row(
            key=self._key(row),
            version=row["version"],
            digest=row.get("digest", b""),
            text=row.get("text", b""),
            metadata={name: row[f"metadata{index}"] for index, name in enumerate(self._metadata)},
            columns=self._columns(row, columns),
        )

    def _columns(self, row: Mapping[str, Any], names: Sequence[str]) -> str:
        members = []
        for index, name in enumerate(names):
            text = row[f"column{index}"] or "null"
            if self._is_loose(name):
                from .loose_json import fit_for_jsonb  # Few tables have such a column.

                text = fit_for_jsonb(text)
            members.append(f"{values.dumps(name)}: {text}")
        return f"{{{', '.join(members)}}}"

    def _is_loose(self, name: str) -> bool:
        kind = self.binding.type_of(name)
        return (kind.element or kind).name == datatypes.JSON

    def _look_up(
        self, keys: Sequence[Key], compose: Callable[[Parameters, Sequence[Key]], str]
    ) -> list[Mapping[str, Any] | None]:
        rows: list[Mapping[str, Any] | None] = []
        for batch in lookups.batches(self.binding, keys):
            parameters = Parameters()
            found = self.run(compose(parameters, batch), parameters)
            by_position = {row["n"]: row for row in found}
            if len(by_position) < len(found):
                raise bad_state(
                    f"a key names several rows of {self.binding.table.title}",
                    "Keys must be unique, also in a view and across tables that inherit.",
                )
            rows += [by_position.get(position) for position in range(1, len(batch) + 1)]
        return rows

    def run(
        self, sql: str, parameters: Parameters, settings: Mapping[str, str] | None = None
    ) -> Rows:
        """Run a statement that reads the table, and confirm that it meant what it should."""
        binding, reading = self.binding, [*set_local(settings or {}), parameters.statement(sql)]
        try:
            # The read locks the table, so the checks see the catalog that it saw.
            answers = timed_step(binding.host.session, self.deadline, *reading, *binding.checks)
        except DatabaseError as error:
            hint = "Run a plain SELECT of the same columns, as this role, to see the cause."
            refusal = error.without_content(f"reading {binding.table.title}", hint)
        else:
            binding.confirm(answers[len(reading) :])
            return answers[len(reading) - 1]
        binding.confirm()  # A migration may have broken the statement.
        raise refusal


def filtered(binding: Binding, filter_json: str | None, deadline: float | None) -> Reader:
    if filter_json is None:
        return Reader(binding, deadline=deadline)
    from .filters import Filter  # Each new backend compiles what it imports.

    return Reader(binding, Filter(binding, filter_json), deadline=deadline)


def text_sql(text_columns: Sequence[str]) -> str:
    """A row's text: its columns joined by newlines, without those that are NULL."""
    parts = ", ".join(f"{column(name)}::pg_catalog.text" for name in text_columns)
    return f"pg_catalog.concat_ws(E'\\n', {parts})"


def digest_sql(text_columns: Sequence[str]) -> str:
    return f"pg_catalog.sha256({_utf8(text_sql(text_columns))})"


def _utf8(text: str) -> str:
    return f"pg_catalog.convert_to({text}, 'UTF8')"


def _start_of(text: str, max_bytes: int) -> str:
    """Enough bytes of a text to tell whether it passes a limit, even less a torn character."""
    return f"pg_catalog.substr({_utf8(text)}, 1, {max_bytes + 4})"
