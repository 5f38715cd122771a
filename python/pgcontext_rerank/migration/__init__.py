"""`init`: the migration that prepares a table for search. Nothing in it needs the extension."""

from . import tsvector_column, vector_column
from .target import Target

HEADER = """\
-- This prepares a table for pgcontext-rerank, in one transaction.
--
-- It holds an ACCESS EXCLUSIVE lock on the table until it commits, so nobody can read or write
-- the table meanwhile. Adding the words column rewrites every row, which takes about as long as
-- copying the table. It gives up if the lock is not free within five seconds.
--
-- A role that has SELECT on only some of the table's columns will need it on the new ones too.
BEGIN;
SET LOCAL lock_timeout = '5s';"""
NOTHING_TO_DO = "-- The table is prepared already, so there is nothing to do."


def script(target: Target) -> str:
    steps = [*tsvector_column.steps(target), *vector_column.steps(target)]
    return "\n\n".join([HEADER, *steps, "COMMIT;"]) if steps else NOTHING_TO_DO
