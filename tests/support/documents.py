"""Changing one part of a JSON document."""

import copy

from hypothesis import strategies as st

from .sql import SENTINEL

REMOVE = object()
# PostgreSQL itself refuses a NUL in jsonb, before any of our code runs.
TEXT = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=4) | st.sampled_from(
    [SENTINEL, f"'{SENTINEL}", "1", "${q}"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([2**63, -(2**63) - 1, 10**400])
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT
)
ANYTHING = st.just(REMOVE) | st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


def places(value, path=()):
    """The path to every member, and to one that each object lacks."""
    if isinstance(value, dict):
        members, found = value.items(), [(*path, "surplus")]
    else:
        members, found = enumerate(value[:4]) if isinstance(value, list) else (), []
    for key, member in members:
        found += [(*path, key), *places(member, (*path, key))]
    return found


def replaced(document, place, value):
    result = parent = copy.deepcopy(document)
    for step in place[:-1]:
        parent = parent[step]
    if value is not REMOVE:
        parent[place[-1]] = value
    elif place[-1] != "surplus":
        del parent[place[-1]]
    return result


def spoil(data, document):
    """With one part replaced by anything at all."""
    return replaced(document, data.draw(st.sampled_from(places(document))), data.draw(ANYTHING))


def mangle(data, content):
    """With a few bytes replaced, by others or by what means something to a parser."""
    start, length = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 9))
    signs = st.sampled_from([*(bytes([each]) for each in b"\"',;\t\n\r#[]{}<>=.\\"), b"\\ud800"])
    return content[:start] + data.draw(signs | st.binary(max_size=3)) + content[start + length :]
