"""Compiling a filter to a SQL condition. Every value becomes a parameter."""

from __future__ import annotations

from . import datatypes, db, values
from .binding import Binding
from .errors import invalid
from .hints import Record

CLAUSES = ("must", "should", "must_not")
TESTS = ("match", "range", "is_null", "is_empty")
BOUNDS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
EQUALS = "OPERATOR(pg_catalog.=)"
NUMERIC_OID = 1700


class Subject:
    """What a filter key stands for in the current row, `t`."""

    def __init__(self, binding: Binding, statement: db.Statement, key: object, field: str) -> None:
        registered = binding.use_filter(key, field)
        self.sql = binding.column_sql(registered["column_name"])
        self.type = binding.table.type_of(registered["column_name"])
        self.is_json = self.type.name == datatypes.JSONB
        if self.is_json:
            path = statement.bind(registered["jsonb_path"] or [], "text[]")
            self.sql = f"({self.sql} OPERATOR(pg_catalog.#>) {path})"

    def as_text(self) -> str:
        if self.is_json:
            return f"({self.sql} OPERATOR(pg_catalog.#>>) '{{}}')"
        return self.type.as_text(self.sql)


class Compiler:
    def __init__(self, binding: Binding, statement: db.Statement) -> None:
        self._binding = binding
        self._statement = statement

    def filter(self, document: object, field: str = "filter") -> str:
        """A condition that is true or false, never NULL, so that NOT keeps unknown rows."""
        given = values.record(document, field, optional=CLAUSES, nulls=False)
        parts = []
        for clause, entries in given.items():
            members = [
                self._member(entry, f"{field}.{clause}[{index}]")
                for index, entry in enumerate(values.array(entries, f"{field}.{clause}"))
            ]
            if clause == "should":
                if not members:
                    raise invalid(f"{field}.should is empty", "Add a condition, or leave it out.")
                parts.append(f"({' OR '.join(members)})")
            else:
                parts.extend(member if clause == "must" else f"NOT {member}" for member in members)
        if not parts:
            raise invalid(f"{field} is empty", "Add a condition, or pass NULL for no filter.")
        return f"({' AND '.join(parts)})"

    def _member(self, entry: object, field: str) -> str:
        if isinstance(entry, dict) and not entry.keys().isdisjoint(CLAUSES):
            return self.filter(entry, field)
        given = values.record(entry, field, ("key",), TESTS, nulls=False)
        subject = Subject(self._binding, self._statement, given.pop("key"), f"{field}.key")
        if len(given) != 1:
            raise invalid(f"{field} needs exactly one test", f"Use one of: {', '.join(TESTS)}.")
        ((test, argument),) = given.items()
        field = f"{field}.{test}"
        if test in ("is_null", "is_empty"):
            holds = _is_empty(subject) if test == "is_empty" else _is_null(subject)
            return f"(({holds}) IS {'' if values.boolean(argument, field) else 'NOT '}TRUE)"
        return f"(({self._compare(subject, test, argument, field)}) IS TRUE)"

    def _compare(self, subject: Subject, test: str, argument: object, field: str) -> str:
        """An array passes when one of its elements does."""
        compile_test = self._match if test == "match" else self._range
        if subject.is_json:
            as_array = f"pg_catalog.jsonb_path_query_array({subject.sql}, 'lax $[*]')"
            elements = f"pg_catalog.jsonb_array_elements({as_array})"
            holds = compile_test("e.v", subject.type, argument, field)
            holds += f" AND NOT pg_catalog.jsonb_typeof(e.v) {EQUALS} 'null'"
        elif subject.type.element:
            elements = f"pg_catalog.unnest({subject.sql})"
            holds = compile_test("e.v", subject.type.element, argument, field)
        else:
            return compile_test(subject.sql, subject.type, argument, field)
        return f"EXISTS (SELECT FROM (SELECT {elements}) e(v) WHERE {holds})"

    def _match(self, column: str, kind: datatypes.DataType, argument: object, field: str) -> str:
        form, wanted = "value", argument
        if isinstance(argument, dict):
            given = values.record(argument, field, optional=("value", "any", "except"), nulls=False)
            if len(given) != 1:
                raise invalid(f"{field} needs exactly one field", "Use value, any or except.")
            ((form, wanted),) = given.items()
            field = f"{field}.{form}"
        items = [wanted] if form == "value" else values.array(wanted, field)
        if not items:
            raise invalid(f"{field} is empty", "List at least one value.")
        texts, cast = _operands(items, kind, field)
        operand = f"ANY ({self._statement.bind(texts, 'text[]')}::{cast}[])"
        return f"{'NOT ' if form == 'except' else ''}({kind.compare(column, '=', operand)})"

    def _range(self, column: str, kind: datatypes.DataType, argument: object, field: str) -> str:
        given: Record = values.record(argument, field, optional=tuple(BOUNDS), nulls=False)
        if not given:
            raise invalid(f"{field} is empty", f"Give at least one of: {', '.join(BOUNDS)}.")
        parts = []
        for bound, limit in given.items():
            values.scalar_text(limit, f"{field}.{bound}")
            (text,), cast = _operands([limit], kind, f"{field}.{bound}")
            operand = f"{self._statement.bind(text)}::{cast}"
            parts.append(kind.compare(column, BOUNDS[bound], operand))
            if cast == datatypes.JSONB:  # jsonb sorts any boolean above any number, and so on.
                same_kind = "'string'" if isinstance(limit, str) else "'number'"
                parts.append(f"pg_catalog.jsonb_typeof({column}) {EQUALS} {same_kind}")
        return " AND ".join(parts)


def _operands(items: list[object], kind: datatypes.DataType, field: str) -> tuple[list[str], str]:
    """The values as text that is sure to cast, and the type to cast them to."""
    texts = [
        values.dumps(item) if isinstance(item, bool) else values.scalar_text(item, field)
        for item in items
    ]
    if kind.name == datatypes.JSONB:
        pairs = zip(items, texts, strict=True)
        return [values.dumps(text) if item is text else text for item, text in pairs], kind.name
    if kind.is_integer and any(isinstance(item, float) for item in items):
        kind = datatypes.lookup(NUMERIC_OID)
    kind.check(texts, lambda _: field)
    kind.check_comparable(field)
    return texts, kind.input_name


def _is_null(subject: Subject) -> str:
    return f"{subject.as_text() if subject.is_json else subject.sql} IS NULL"


def _is_empty(subject: Subject) -> str:
    if subject.is_json:
        return f"{_is_null(subject)} OR {subject.sql}::pg_catalog.jsonb {EQUALS} '[]'"
    if subject.type.element:
        return f"{_is_null(subject)} OR pg_catalog.cardinality({subject.sql}) {EQUALS} 0"
    return _is_null(subject)
