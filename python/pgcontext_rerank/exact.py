"""Reading an answer's JSON, whose columns may hold any number and be nested to any depth."""

import json
import re
from decimal import Decimal
from typing import Any

# Python refuses to read a much longer integer, and to recurse much deeper.
LONGEST_INTEGER = 4000
DEEPEST = 200
STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')


def loads(text: str) -> Any:
    """A number is a Decimal only if a float or an int would not be that very number."""
    try:
        return json.loads(text, parse_float=_fraction, parse_int=_integer)
    except RecursionError:
        return json.loads(flattened(text, DEEPEST), parse_float=_fraction, parse_int=_integer)


def flattened(text: str, deepest: int) -> str:
    """JSON in which whatever was nested deeper than that is a string of its own JSON."""
    parts, depth, copied = [], 0, 0
    for token in STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == deepest + 1:
                parts.append(text[copied : token.start()])
                copied = token.start()
        elif token[0] in "]}":
            if depth == deepest + 1:
                parts.append(json.dumps(text[copied : token.end()]))
                copied = token.end()
            depth -= 1
    return "".join([*parts, text[copied:]])


def _fraction(text: str) -> float | Decimal:
    rounded = float(text)
    return rounded if Decimal(repr(rounded)) == Decimal(text) else Decimal(text)


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= LONGEST_INTEGER else Decimal(text)
