"""Detecting when a SQL branch may have missed rows without failing."""

import re

from ..session import BindParameters, Rows, Session, Statement, only_value, prepared
from ..sources.datatypes import FIRST_USER_OID
from .parameters import Arguments

# Finds the indexes that order by distance with an extension's access method. RUM's are exact.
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

# Matches a placeholder that is converted to a tsquery, and any configuration argument before it.
TSQUERY_CALL = re.compile(
    r"(?:any_words|to_tsquery)\s*\((?:\s*(?P<config>[^,()]+?)\s*(?:::\s*regconfig\s*)?,)?\s*\$\{(?P<name>\w+)\}",
    re.IGNORECASE,
)


def index_counters(session: Session) -> list[Statement]:
    """Return the statement that reads the approximate indexes' counters, if there are such indexes.

    Run it before and after a branch, in the same step. Unlike a plan, the counters reveal a scan
    inside a function.
    """
    oids = only_value(session.read_catalog(prepared(APPROXIMATE_INDEXES)))
    return [prepared(COUNTERS, "text[]", oids)] if oids else []


def may_have_scanned(before: Rows, after: Rows) -> bool:
    return only_value(before) is None or only_value(before) != only_value(after)


def has_no_searchable_word(session: Session, sql: str, arguments: Arguments) -> bool:
    """Return whether the SQL does a full-text search for only stop words and punctuation."""
    parameters, lengths = BindParameters(), []
    for call in TSQUERY_CALL.finditer(sql):
        if isinstance(text := arguments.get(call["name"]), str):
            config = parameters.bind(_config(call["config"] or "", arguments))
            config = f"COALESCE({config}::pg_catalog.regconfig, pg_catalog.get_current_ts_config())"
            lexemes = f"pg_catalog.to_tsvector({config}, {parameters.bind(text)})"
            lengths.append(f"pg_catalog.length({lexemes})")
    if not lengths:
        return False
    statement = parameters.statement(f"SELECT GREATEST({', '.join(lengths)})")
    return not only_value(*session.step(statement))


def _config(sql: str, arguments: Arguments) -> str | None:
    """Return the text search configuration that the SQL names with a literal or a placeholder."""
    if literal := re.fullmatch(r"'([\w.]+)'", sql):
        return literal[1]
    given = arguments.get(sql.removeprefix("${").removesuffix("}"))
    return given if sql.startswith("${") and isinstance(given, str) else None
