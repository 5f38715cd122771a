"""How to cast to, compare and print a column's type, whatever the session's settings."""

from __future__ import annotations

import plpy

from . import db, limits
from .errors import CANCELLED, invalid, sqlstate_of, without_content
from .hints import Callable, Sequence

FIRST_USER_OID = 16384
INTEGERS = ("pg_catalog.int2", "pg_catalog.int4", "pg_catalog.int8")
JSONB = "pg_catalog.jsonb"

_built_in: dict[int, DataType] = {}


class DataType:
    """A type with its domains and its typmod removed: both would alter values cast to it."""

    def __init__(self, oid: int) -> None:
        row = db.query("SELECT * FROM pgcontext._base_type($1)", "oid", oid)[0]
        self.name: str = row["name"]
        self.is_integer = self.name in INTEGERS
        self.is_text: bool = row["category"] == "S"
        self.element = lookup(int(row["element"])) if row["category"] == "A" else None
        # Any integer compares with a bigint, so a value out of range merely fails to match.
        self.input_name = "pg_catalog.int8" if self.is_integer else self.name
        self._operator_schema: str = row["operator_schema"]

    def compare(self, column: str, operator: str, operand: str) -> str:
        return f"{column}::{self.name} OPERATOR({self._operator_schema}.{operator}) {operand}"

    def as_text(self, column: str) -> str:
        if self.is_integer or self.is_text or self.name == "pg_catalog.uuid":
            return f"{column}::pg_catalog.text"
        return f"pgcontext._text({column})"

    def check(self, texts: Sequence[str], field: Callable[[int], str]) -> None:
        """Refuse text that is no value of this type. A failed cast would quote it."""
        if self.is_text or self._reads(texts):
            return
        low, high = 0, len(texts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._reads(texts[low:middle]) else (low, middle)
        raise invalid(
            f"{field(low)} is not a valid {self.name.removeprefix('pg_catalog.')}",
            "Give a value of the column's type.",
        )

    def check_comparable(self, field: str) -> None:
        sample = self.compare("NULL", "<", f"ANY (NULL::{self.name}[])")
        if not (self.is_text or self.is_integer or self._runs(db.Statement(), f"SELECT {sample}")):
            raise invalid(f"{field} cannot compare type {self.name}", "Filter on another column.")

    def _reads(self, texts: Sequence[str]) -> bool:
        if self.is_integer:
            return all(map(is_bigint, texts))
        statement = db.Statement()
        items = f"pg_catalog.unnest({statement.bind(texts, 'text[]')})"
        return self._runs(statement, f"SELECT pg_catalog.count(v::{self.name}) FROM {items} v")

    def _runs(self, statement: db.Statement, sql: str) -> bool:
        try:
            statement.run(sql)
        except plpy.SPIError as error:
            if sqlstate_of(error) in (CANCELLED, "42501"):
                hint = "The role needs USAGE on that type's schema."
                raise without_content(error, f"using type {self.name}", hint) from None
            return False
        return True


def is_bigint(text: str) -> bool:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 100):
        return False
    return -limits.INT64 - 1 <= int(text) <= limits.INT64


def lookup(oid: int) -> DataType:
    if oid >= FIRST_USER_OID:  # These can be renamed or moved at any time.
        return DataType(oid)
    if oid not in _built_in:
        _built_in[oid] = DataType(oid)
    return _built_in[oid]
