"""Tables of any size, made from a collection's own sentences and their real vectors.

A paragraph joins two runs of sentences, each from a random document, and is about one chunk long.
Embedding a million of those would take hours, so a chunk's vector is the sum of two runs' vectors.
"""

import re
from typing import Any

import psycopg

from .data import Data

Connection = psycopg.Connection[Any]
RUN_BYTES = 300, 540
N_VECTORS = 3000
DIMENSIONS = 384

SET_UP = f"""
    CREATE TABLE runs (n int PRIMARY KEY, body text);
    CREATE TABLE run_vectors (n int PRIMARY KEY, vector vector({DIMENSIONS}));
    CREATE FUNCTION pick(seed bigint, salt int, among int) RETURNS int IMMUTABLE
    RETURN mod(hashint8extended(seed, salt) & 2147483647, among);
    CREATE FUNCTION vector_of(seed bigint) RETURNS vector STABLE LANGUAGE plpgsql AS $$ BEGIN
        RETURN (SELECT l2_normalize(sum(vector)) FROM run_vectors
                WHERE n IN (pick(seed, 3, {N_VECTORS}), pick(seed, 4, {N_VECTORS})));
    END $$"""
PARAGRAPH = """
    CREATE FUNCTION paragraph(seed bigint) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN
        RETURN (SELECT string_agg(body, ' ' ORDER BY pick(seed, n, 99), n) FROM runs
                WHERE n IN (pick(seed, 1, {0}), pick(seed, 2, {0})));
    END $$"""
EMBED_RUNS = f"""
    INSERT INTO run_vectors
    SELECT n, pgcontext.embed('mini', body, 'document')::real[] FROM runs WHERE n < {N_VECTORS}"""


def set_up(admin: Connection, data: Data) -> None:
    """Create the functions paragraph(seed) and vector_of(seed). The embedder `mini` must be registered."""
    runs = set()
    for _, body in data.corpus.values():
        run = ""
        for sentence in re.split(r"(?<=\.) ", body):
            run = f"{run} {sentence}".strip()
            if (size := len(run.encode())) >= RUN_BYTES[0]:
                runs |= {run} if size <= RUN_BYTES[1] else set()
                run = ""
    admin.execute(SET_UP + ";" + PARAGRAPH.format(len(runs)))
    with admin.cursor().copy("COPY runs FROM STDIN") as copy:
        for row in enumerate(sorted(runs, key=lambda each: each[-30::-1])):
            copy.write_row(row)
    admin.execute(f"{EMBED_RUNS}; ANALYZE runs, run_vectors")
