"""Row keys: parsing them from arguments, and reading them from query results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import limits, values
from ..errors import invalid
from ..session import Session
from .datatypes import DataType

#: The text of each key column, in order.
Key = tuple[str, ...]


class KeyColumns(NamedTuple):
    names: list[str]
    types: list[DataType]

    @property
    def is_one_integer(self) -> bool:
        return len(self.types) == 1 and self.types[0].is_integer

    @property
    def aliases(self) -> list[str]:
        """Return the aliases that generated SQL gives the key's columns."""
        return [f"key{index}" for index in range(len(self.names))]

    @property
    def text_outputs(self) -> list[str]:
        """Return the outputs for `datatypes.select_as_text` that `from_row` reads back."""
        return [f"{alias}::pg_catalog.text" for alias in self.aliases]

    def from_row(self, row: Mapping[str, Any]) -> Key | None:
        key = tuple(row[alias] for alias in self.aliases)
        return None if None in key else key

    def check(self, session: Session, keys: Sequence[Key], field: Callable[[int], str]) -> None:
        for index, kind in enumerate(self.types):
            kind.check(session, [key[index] for key in keys], field)


def as_string(key: Key) -> str:
    """Format a key as results show it. Every function that takes a key accepts this form."""
    return key[0] if len(key) == 1 else values.dumps(key)


def from_json(value: object, width: int, field: str) -> Key:
    if width == 1:
        return (values.scalar_text(value, field),)
    key = _from_array(value, width, field)
    if key is None:
        raise invalid(f"{field} is or holds a null", "No row has such a key.")
    return key


def from_text(text: str, width: int, field: str) -> Key | None:
    """Parse a key from the text of a SQL value. Return None if any part is null."""
    if width == 1:
        return (text,)
    return _from_array(values.parse(text, field, limits.KEY_JSON), width, field)


def _from_array(value: object, width: int, field: str) -> Key | None:
    if isinstance(value, str):
        value = values.parse(value, field, limits.KEY_JSON)
    if value is None:
        return None
    if not isinstance(value, list) or len(value) != width:
        raise invalid(
            f"{field} must be a JSON array of {width} values",
            "Give the key's columns in order, as jsonb_build_array() does.",
        )
    if None in value:
        return None
    return tuple(values.literal_text(part, f"each part of {field}") for part in value)
