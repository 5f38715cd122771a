"""The migration steps that add the tsvector column for full-text search."""

import re
from collections.abc import Iterator

from pgcontext_engine.errors import bad_column, bad_state
from pgcontext_engine.session import identifier
from pgcontext_engine.storage import analyzer as analyzers
from pgcontext_engine.storage import tsvector_column
from pgcontext_engine.storage.analyzer import Analyzer, Steps

from .target import Target

COLUMN = tsvector_column.DEFAULT_NAME
# The table with its partitions, and the tables that inherit from it.
TABLES = """WITH RECURSIVE tables (oid) AS (
    SELECT %s::oid UNION SELECT inhrelid FROM pg_inherits JOIN tables ON inhparent = oid)"""
# BEFORE triggers whose WHEN has NEW.*. PostgreSQL lets a generated column be added beside one,
# but then cannot restore the table's dump.
WHOLE_ROW_TRIGGERS = f"""{TABLES}
    SELECT tgname FROM pg_trigger
    WHERE tgrelid IN (TABLE tables) AND tgtype & 2 = 2 AND tgqual::text ~ ':varno 2 :varattno 0 '"""
# DROP COLUMN would silently drop its indexes, constraints, statistics and grants too.
DEPENDENTS = f"""{TABLES}
    SELECT dependent FROM pg_attribute a, LATERAL (
        SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
          AND classid <> 'pg_attrdef'::regclass
        UNION ALL SELECT 'a column grant' WHERE attacl IS NOT NULL) found (dependent)
    WHERE attname = %s::name AND attrelid IN (TABLE tables)"""
EXPRESSION = """
    SELECT pg_get_expr(adbin, adrelid), col_description(adrelid, adnum) FROM pg_attrdef
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = %s AND attname = %s"""

ADD_COLUMN = """\
-- Each row's words, for keyword search. The text is normalized, to match accents, ligatures, parts
-- of codes, Chinese and Japanese. The comment tells a search how to normalize its question.
ALTER TABLE {table} ADD {column} tsvector GENERATED ALWAYS AS (
    {parsed}
) STORED;"""


def steps(target: Target) -> Iterator[str]:
    session, table = target.session, target.table
    recovered, other_comment = _recover_analyzer(target)
    existing = tsvector_column.generated(session, table, COLUMN, recovered)
    language = target.language and analyzers.canonical_language(session, target.language)
    language = language or (existing.analyzer.language if existing else None)
    analyzer = analyzers.current(session, language)
    new_comment = f"{tsvector_column.as_comment(analyzer)} {other_comment}".strip()
    if existing == tsvector_column.Generated(analyzer, set(target.text_columns)):
        if recovered:
            comment = _comment(target, new_comment)
            yield f"-- This tells a search how to normalize its question.\n{comment}"
        return
    if COLUMN in table.columns:
        if not existing:
            raise bad_column(
                f'{table.title} has a column "{COLUMN}" that is not known to be from init',
                "init needs that name, so rename the column.",
            )
        if dependents := target.rows(DEPENDENTS, table.oid, COLUMN):
            raise bad_state(
                f'column "{COLUMN}" must be made again, but {dependents[0][0]} depends on it',
                "Remove that, run init, and then put it back.",
            )
        yield f"-- These words are of another text or language.\nALTER TABLE {table.sql} DROP {COLUMN};"
    if triggers := target.rows(WHOLE_ROW_TRIGGERS, table.oid):
        raise bad_state(
            f'the WHEN of trigger "{triggers[0][0]}" has NEW.*, which cannot go with a generated column',
            "Have it compare the columns by name.",
        )
    parsed = (_to_tsvector(target, analyzer.language, each) for each in analyzer.normalizations())
    added = ADD_COLUMN.format(table=table.sql, column=COLUMN, parsed="\n    || ".join(parsed))
    yield f"{added}\n{_comment(target, new_comment)}"


def _recover_analyzer(target: Target) -> tuple[Analyzer | None, str]:
    """If init's comment is gone, return the analyzer that the expression implies, and the user's remark."""
    ((expression, comment),) = target.rows(EXPRESSION, target.table.oid, COLUMN) or [("", None)]
    language = re.search(r"'([^']+)'::regconfig", expression)
    if tsvector_column.from_comment(comment) or not language:
        return None, (comment or "").partition("}")[2].strip()
    full_name = analyzers.canonical_language(target.session, language[1])
    return Analyzer(full_name, analyzers.VERSION, "NFKD" in expression), comment or ""


def _comment(target: Target, text: str) -> str:
    return f"COMMENT ON COLUMN {target.table.sql}.{COLUMN} IS\n    {target.literal(text)};"


def _to_tsvector(target: Target, language: str, normalization: Steps) -> str:
    joined = " || chr(10) || ".join(
        f"coalesce({identifier(each)}::text, '')" for each in target.text_columns
    )
    lines = [
        f"to_tsvector({target.literal(language)},",
        "".join(f"{function}(" for function, _ in reversed(normalization)),
        f'({joined}) COLLATE "C",',
        *(f"{arguments})," for _, arguments in normalization),
    ]
    return "\n        ".join(lines).removesuffix(",") + ")"
