"""Noticing the ways in which a SQL branch can miss rows and yet not fail."""

import re

from ..session import BindParameters, Rows, Session, Statement, only_value, prepared
from ..sources.datatypes import FIRST_USER_OID
from .parameters import Arguments

# Those that order by distance, of an access method that an extension added. RUM's are exact.
APPROXIMATE_INDEXES = f"""
    SELECT ARRAY(
        SELECT DISTINCT objid::text
        FROM pg_am m JOIN pg_opclass c ON c.opcmethod = m.oid
        JOIN pg_depend ON refclassid = 'pg_opclass'::regclass AND refobjid = c.oid
        WHERE m.oid >= {FIRST_USER_OID} AND amname <> 'rum' AND classid = 'pg_class'::regclass
          AND EXISTS (SELECT FROM pg_amop WHERE amopfamily = c.opcfamily AND amoppurpose = 'o'))"""
COUNTERS = """
    SELECT CASE WHEN pg_catalog.current_setting('track_counts')::pg_catalog.bool THEN pg_catalog.concat(
        pg_catalog.sum(pg_catalog.pg_stat_get_xact_numscans(index)), ' ',
        pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_returned(index))) END
    FROM pg_catalog.unnest($1::pg_catalog.text[]::pg_catalog.oid[]) index"""

# A placeholder that is turned into a tsquery, and the argument before it if there is one.
TSQUERY_CALL = re.compile(
    r"(?:any_words|to_tsquery)\s*\((?:\s*(?P<config>[^,()]+?)\s*(?:::\s*regconfig\s*)?,)?\s*\$\{(?P<name>\w+)\}",
    re.IGNORECASE,
)


def index_counters(session: Session) -> list[Statement]:
    """What to run before and after a branch, in its step. It is nothing if there is no such index.

    Their counters show a scan even from within a function, which no plan would.
    """
    oids = only_value(session.read_catalog(prepared(APPROXIMATE_INDEXES)))
    return [prepared(COUNTERS, "text[]", oids)] if oids else []


def may_have_scanned(before: Rows, after: Rows) -> bool:
    return only_value(before) is None or only_value(before) != only_value(after)


def has_no_searchable_word(session: Session, sql: str, arguments: Arguments) -> bool:
    """Whether it searches by words, and was given only stop words and punctuation."""
    parameters, lengths = BindParameters(), []
    for call in TSQUERY_CALL.finditer(sql):
        if isinstance(text := arguments.get(call["name"]), str):
            config = parameters.bind(_config(call["config"] or "", arguments))
            config = f"COALESCE({config}::pg_catalog.regconfig, pg_catalog.get_current_ts_config())"
            lengths.append(
                f"pg_catalog.length(pg_catalog.to_tsvector({config}, {parameters.bind(text)}))"
            )
    if not lengths:
        return False
    return not only_value(
        *session.step(parameters.statement(f"SELECT GREATEST({', '.join(lengths)})"))
    )


def _config(sql: str, arguments: Arguments) -> str | None:
    """The text search configuration that this SQL names, if it is a literal or a placeholder."""
    if literal := re.fullmatch(r"'([\w.]+)'", sql):
        return literal[1]
    given = arguments.get(sql.removeprefix("${").removesuffix("}"))
    return given if sql.startswith("${") and isinstance(given, str) else None
