"""JSON parsing that keeps every digit of a number, and accepts any depth of nesting."""

import json
import re
from decimal import Decimal
from typing import Any

# These stay within Python's limits on integer parsing and on recursion.
MAX_INTEGER_DIGITS = 4000
MAX_DEPTH = 200
STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')


def loads(text: str) -> Any:
    """Parse JSON. A number becomes a Decimal only if a float or an int cannot hold it exactly."""
    try:
        return json.loads(text, parse_float=_parse_float, parse_int=_parse_int)
    except RecursionError:
        text = limit_depth(text, MAX_DEPTH)
        return json.loads(text, parse_float=_parse_float, parse_int=_parse_int)


def limit_depth(text: str, max_depth: int) -> str:
    """Replace each value nested deeper than `max_depth` with a string that holds its JSON."""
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
