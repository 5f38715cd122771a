"""Fetching more of the text of a row that a retriever found."""

from .. import limits, values
from ..errors import denied
from ..host import Host
from ..sources import keys, row_security
from ..sources.rows import Reader
from . import retrievers
from .definition import Definition

LARGEST_START = 2**30  # No text is longer.


def fetch_text(
    host: Host,
    name: object,
    key_text: object,
    start: object,
    max_chars: object,
    require_row_security: object,
) -> dict[str, object]:
    start = values.integer(start, "start", 0, LARGEST_START)
    max_chars = values.integer(max_chars, "max_chars", 1, limits.FETCHED_CHARS)
    retriever = retrievers.get(host, name)
    binding = retrievers.bind(host, retriever, Definition(retriever.definition_json))
    if values.boolean(require_row_security, "require_row_security"):
        row_security.require(host.session, binding.table)
    key = keys.from_json(key_text, len(binding.key.names), "key")
    binding.key.check(host.session, [key], lambda _: "key")
    row = Reader(binding).read_part(key, start, max_chars)
    if row is None:
        raise denied("key is not a row that this role can see", "It may be missing, or hidden.")
    end = start + max_chars
    return {
        "key": keys.as_string(binding.key.from_row(row) or key),
        "text": row["text"],
        "start": start,
        "next_start": end if end < row["length"] else None,
        "length": row["length"],
        "source_version": row["version"],
    }
