"""Splitting a branch's SQL at its placeholders, and making sure that it is one statement."""

import re

from ..errors import invalid

TOKEN = re.compile(
    r"""
      (?P<placeholder> \$\{ [^}]* \}? )
    | (?P<comment> --[^\n\r]* )
    | (?P<block> /\* )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" )
    | (?P<dollar> \$ (?:[^\W\d]\w*)? \$ )
    | (?P<positional> \$\d )
    | (?P<word> \w (?:\w|\$(?!\{))* )
    | (?P<space> \s+ )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
PLACEHOLDER_IN_QUOTES = re.compile(r"\$\{[\w.]+\}")
HINT = "Give one SELECT, with ${name} for each value."
UNMATCHED = "has a quote, comment or bracket without its partner"

#: SQL fragments alternating with placeholder names. It starts and ends with SQL.
Template = list[str]


def split(sql: str, field: str) -> Template:
    parts: list[list[str]] = [[]]
    position = depth = 0
    ended = False
    while token := TOKEN.match(sql, position):
        kind, position = token.lastgroup, token.end()
        if kind == "block":
            position = _end_of_comment(sql, position)
        elif kind == "dollar":
            closing = sql.find(token[0], position)
            position = closing + len(token[0]) if closing >= 0 else -1
        text = sql[token.start() : position]
        depth += {"(": 1, ")": -1}.get(text, 0)
        is_unclosed = text in ("'", '"') or (kind == "placeholder" and text[-1] != "}")
        if position < 0 or depth < 0 or is_unclosed:
            raise invalid(f"{field} {UNMATCHED}", HINT)
        if kind in ("comment", "block", "space"):
            parts[-1].append(text)
        elif text == ";":
            ended = True
        elif ended:
            raise invalid(f"{field} holds more than one statement", HINT)
        elif kind == "positional":
            raise invalid(f"{field} uses a numbered parameter", HINT)
        elif kind == "placeholder":
            parts += [[text[2:-1]], []]
        elif kind in ("quoted", "dollar") and PLACEHOLDER_IN_QUOTES.search(text):
            hint = "Values are bound: write '%' || ${q} || '%'."
            raise invalid(f"{field} has a placeholder inside quotes", hint)
        else:
            parts[-1].append(text)
    if depth:
        raise invalid(f"{field} {UNMATCHED}", HINT)
    return ["".join(part) for part in parts]


def _end_of_comment(sql: str, position: int) -> int:
    """Return the position after a block comment, which may nest, or -1 if it is not closed."""
    depth = 1
    for edge in COMMENT_EDGE.finditer(sql, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return -1
