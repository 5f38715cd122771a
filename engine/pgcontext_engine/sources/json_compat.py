"""Handling json values that jsonb rejects, so that one such row cannot fail a whole search."""

import json
from decimal import Decimal

from .. import values
from ..session import qualified

# jsonb would write out each digit, and refuses a number with very many.
MAX_DIGITS = 10_000
INVALID_ESCAPE = r"\\u(?:0000|d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)"
#: SQL for a json column with each NUL and lone surrogate replaced by \u0001, since the JSON
#: operators fail on them.
SANITIZED = qualified(rf"""
    pg.regexp_replace({{}}::pg.text COLLATE pg."C",
                      $$(?<!\\)((?:\\\\)*){INVALID_ESCAPE}$$, $$\1\\u0001$$, 'gi')::pg.json""")


def to_valid_jsonb(text: str) -> str:
    """Return the JSON unchanged if jsonb accepts it, and otherwise quoted as a JSON string."""
    try:
        document = json.loads(text, parse_float=_check_digits, parse_int=_check_digits)
        rewritten = values.dumps(document).encode()  # This fails on a lone surrogate.
    except (ValueError, ArithmeticError, RecursionError):
        return values.dumps(text)
    return values.dumps(text) if b"\\u0000" in rewritten.replace(b"\\\\", b"") else text


def _check_digits(text: str) -> None:
    if len(text) + abs(Decimal(text).adjusted()) > MAX_DIGITS:
        raise ValueError
