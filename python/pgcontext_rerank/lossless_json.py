"""Reading an answer's JSON, whose columns may hold any number and be nested to any depth."""

import json
import re
from decimal import Decimal
from typing import Any

# Python refuses to read a much longer integer, and to recurse much deeper.
MAX_INTEGER_DIGITS = 4000
MAX_DEPTH = 200
STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')


def loads(text: str) -> Any:
    """A number is a Decimal only if a float or an int would not be that very number."""
    try:
        return json.loads(text, parse_float=_parse_float, parse_int=_parse_int)
    except RecursionError:
        return json.loads(
            limit_depth(text, MAX_DEPTH), parse_float=_parse_float, parse_int=_parse_int
        )


def limit_depth(text: str, max_depth: int) -> str:
    """JSON in which whatever was nested deeper than that is a string of its own JSON."""
    parts, depth, copied = [], 0, 0
    for token in STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == max_depth + 1:
                parts.append(text[copied : token.start()])
                copied = token.start()
        elif token[0] in "]}":
            if depth == max_depth + 1:
                parts.append(json.dumps(text[copied : token.end()]))
                copied = token.end()
            depth -= 1
    return "".join([*parts, text[copied:]])


def _parse_float(text: str) -> float | Decimal:
    rounded = float(text)
    return rounded if Decimal(repr(rounded)) == Decimal(text) else Decimal(text)


def _parse_int(text: str) -> int | Decimal:
    return int(text) if len(text) <= MAX_INTEGER_DIGITS else Decimal(text)
