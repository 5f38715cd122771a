"""A row's lexemes: in a user's tsvector column, in the one that 0.2.0 added, or parsed from its text."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from .. import limits, markup
from ..analysis import analyzer as analyzers
from ..analysis import rules
from ..analysis.analyzer import Analyzer
from ..analysis.version1 import SEPARATORS
from ..errors import bad_column, bad_state, invalid
from ..session import BindParameters, Session, prepared, qualified
from ..sources import datatypes, lookups, rows
from ..sources.catalog import Table
from ..sources.rows import RowReader
from . import columns, tsvectors
from .protocol import Entries, KeywordQuery, Sample

DEFAULT_NAME = "search_words"
COMMENT_PREFIX = "Made by pgcontext-rerank init. Keep this comment: "

# A stored expression has each constant as a list of its bytes. Printing it as SQL would take a lock.
COLUMNS_FROM_INIT = f"""
    pg_attribute a JOIN pg_attrdef f ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = ANY ($1::oid[]) AND attgenerated = 's' AND atttypid = 'tsvector'::regtype
      AND strpos(adbin::text, ' {" ".join(map(str, SEPARATORS.encode()))} ') > 0"""
# A partition has its table's expression, but not its comment.
DESCRIBE = f"""
    SELECT coalesce(col_description(attrelid, attnum), (
               SELECT col_description(attrelid, attnum) FROM pg_attribute
               WHERE attrelid = pg_partition_root(a.attrelid) AND attname = a.attname)) AS comment,
           ARRAY(SELECT used.attname::text FROM pg_depend
                 JOIN pg_attribute used ON (used.attrelid, used.attnum) = (refobjid, refobjsubid)
                 WHERE (classid, objid, refclassid) = (f.tableoid, f.oid, 'pg_class'::regclass)
                   AND used.attnum <> a.attnum) AS made_from
    FROM {COLUMNS_FROM_INIT} AND attname = $2::name"""
READ_BY_VIEWS = f"""
    SELECT attname::text AS name FROM {COLUMNS_FROM_INIT} AND EXISTS (
        SELECT FROM pg_rewrite r JOIN pg_depend ON (classid, objid) = (r.tableoid, r.oid)
        WHERE ev_class = ANY ($1::oid[])
          AND (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum))"""
TITLE = qualified("CASE WHEN pg.length(matched) pg.>= {} THEN pg.strip({}) END")


class Generated(NamedTuple):
    """How 0.2.0 generated a tsvector column."""

    analyzer: Analyzer
    text_columns: set[str]


class RowLexemes(NamedTuple):
    analyzer: Analyzer
    text_columns: list[str]
    #: With None, the text is analyzed at each call.
    column: str | None

    def uses_inverted_index(self, reader: RowReader, *, with_rows: bool) -> bool:
        return False

    def sample(self, reader: RowReader, question: str, more_terms: Sequence[str] = ()) -> Sample:
        return Sample(self.analyzer.terms(reader.binding.host.session, question))

    def sampled_entries(self, reader: RowReader, parameters: BindParameters) -> Entries:
        raise NotImplementedError("Rows are never sampled.")

    def with_unindexed(self) -> "RowLexemes":
        return self

    def entries(
        self, reader: RowReader, parameters: BindParameters, query: KeywordQuery, *, with_rows: bool
    ) -> Entries:
        text, n_bytes = rows.text_sql(self.text_columns), rows.byte_length_sql(self.text_columns)
        stored = self.column and lookups.column(self.column)
        marked = tsvectors.MARKED if self.analyzer.version else tsvectors.MARKED_IN_ANY
        title = "NULL::pg_catalog.tsvector"
        if query.min_title_terms:
            start = rules.call(
                "left", str(limits.TITLE_CHARS), text=rows.text_sql(self.text_columns[:-1])
            )
            title = TITLE.format(
                query.min_title_terms, self.analyzer.tsvector_sql(parameters, start)
            )
        match = tsvectors.MATCH.format(
            tsvector=stored
            or self.analyzer.tsvector_sql(parameters, _without_tags(parameters, text)),
            any_term=parameters.bind(query.any_term, "pg_catalog.tsquery"),
            matched="v"
            if query.terms is None
            else marked.format("v", parameters.bind_texts(query.terms)),
            title=title,
            text_bytes=n_bytes,
            is_truncated=self.analyzer.is_truncated_sql(text, n_bytes, "v"),
        )
        entries = columns.entries(reader.binding)
        return entries._replace(from_sql=f"{entries.from_sql} CROSS JOIN LATERAL ({match}) doc")


def find(
    session: Session,
    table: Table,
    text_columns: list[str],
    column: str | None,
    language: str | None,
) -> RowLexemes:
    """Find the named column, or else init's if it has this text and language, or else none."""
    # A view may have other text under a column's name, so it uses only a column that is named.
    found = generated(session, table, column) if column or not table.is_view else None
    has_language = found and language in (None, found.analyzer.language)
    if column is None:
        if found and has_language and found.text_columns == set(text_columns):
            return RowLexemes(found.analyzer, text_columns, DEFAULT_NAME)
        return RowLexemes(analyzers.current(session, language), text_columns, None)
    if datatypes.of_column(session, table.column(column)).name != "pg_catalog.tsvector":
        raise bad_column(f'column "{column}" is not a tsvector', "Name another, or leave it out.")
    if found and not has_language:
        raise invalid(
            f'column "{column}" was made for the language {found.analyzer.language}',
            "Leave out the language, or the column.",
        )
    if found:
        return RowLexemes(found.analyzer, text_columns, column)
    if table.is_view:
        _require_original_names(session, table, column)
    plain = Analyzer(language or analyzers.DEFAULT_LANGUAGE, None, False)
    return RowLexemes(plain, text_columns, column)


def generated(session: Session, table: Table, column: str | None) -> Generated | None:
    """Return how 0.2.0 generated the column, or in a view the column of that name beneath it.

    It must never be taken for a user's own, whose question is not normalized. So a column that has
    lost its comment is an error.
    """
    column = column or DEFAULT_NAME
    if column not in table.columns:
        return None
    found = []
    for row in session.read_catalog(prepared(DESCRIBE, "oid[] name", table.table_oids, column)):
        if not (analyzer := _from_comment(row["comment"])):
            raise bad_state(
                f'column "{column}" lacks the comment that says how its words were made',
                "Run `pgcontext-rerank init` on its table, which builds an index in its place.",
            )
        found.append(Generated(analyzer, set(row["made_from"])))
    if len({each.analyzer for each in found}) > 1:
        raise bad_state(
            f'the tables beneath {table.title} have a column "{column}" for different languages',
            "Leave that column out of the view.",
        )
    return found[0] if found else None


def _without_tags(parameters: BindParameters, text: str) -> str:
    """Return SQL that leaves out markup, as an index's chunker does."""
    start = rules.Rule(rules.call("left", str(limits.SEARCHED_CHARS)))
    stripped = rules.call(
        "regexp_replace",
        parameters.bind(markup.TAGS),
        "' '",
        "'gi'",
        text=rules.sub(markup.TYPE_ARGUMENT, r"\1 \2 "),
    )
    return rules.as_expression([start, rules.Rule(stripped, rules.contains("<"))], text)


def _from_comment(comment: str | None) -> Analyzer | None:
    if not (comment and comment.startswith(COMMENT_PREFIX)):
        return None
    try:
        fields = json.JSONDecoder().raw_decode(comment, len(COMMENT_PREFIX))[0]
        analyzer = Analyzer(fields["language"], fields["folding"], fields["is_unicode"])
    except (ValueError, TypeError, KeyError):
        return None
    return analyzer if analyzer.version == 1 else None


def _require_original_names(session: Session, view: Table, column: str) -> None:
    """Refuse a view that renames init's column, which would then be taken for a user's own."""
    oids = [view.oid, *(each.oid for each in view.dependencies.relations)]
    for row in session.read_catalog(prepared(READ_BY_VIEWS, "oid[]", oids)):
        if row["name"] not in view.columns:
            raise bad_state(
                f'{view.title} does not show whether "{column}" holds the words that init made',
                f'Have it select "{row["name"]}" under that name.',
            )
