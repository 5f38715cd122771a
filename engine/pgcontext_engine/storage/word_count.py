"""Counting the words in a tsvector, for BM25's document length.

Each word has a position of two bytes. Adding the positions up with unnest() takes ten times as
long as the rest of a search, so they are counted from the tsvector's size.
"""

from ..session import qualified

# Concatenated with itself, a tsvector grows by its positions. That fails past a megabyte.
N_POSITIONS = """CASE WHEN pg.pg_column_size({0}) pg.< 500000
    THEN (pg.pg_column_size({0} pg.|| {0}) pg.- pg.pg_column_size({0})) pg./ 2 ELSE 0 END"""
# A tsvector has a header of 8 bytes, and for each lexeme its text and 4 bytes. Unless it is
# stripped, each lexeme also has 2 or 3 bytes before its positions. If it is larger than that
# explains, it has hit the limit of 256 positions for a lexeme, or 16,383 in all. The count is then
# estimated: the text's size, divided by the mean size of a lexeme with a space after it.
COUNT = qualified(f"""(
    SELECT GREATEST(n_lexemes, n_positions, CASE
        WHEN (pg.pg_column_size({{0}}) pg.- stripped) pg.> ((n_positions pg.* 2) pg.+ (n_lexemes pg.* 3))
        THEN (n_lexemes pg.* ({{1}} pg.+ 1::pg.int8)) pg./ ((stripped pg.- 8) pg.- (n_lexemes pg.* 3)) END)
    FROM (SELECT pg.length({{0}}), {N_POSITIONS}, pg.pg_column_size(pg.strip({{0}})) OFFSET 0)
        sizes (n_lexemes, n_positions, stripped))""")


def sql(tsvector: str, text_bytes: str) -> str:
    """Return SQL for the number of words, given an uncompressed tsvector and its text's size."""
    return COUNT.format(tsvector, text_bytes)
