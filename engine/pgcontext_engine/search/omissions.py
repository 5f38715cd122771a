"""Noticing the ways in which a SQL branch can miss rows and yet not fail."""

import re

from ..session import Parameters, Session, catalog_step, only_value
from .definition import Branch
from .parameters import Arguments

# Those that order by distance, of an access method that an extension added. RUM's are exact.
APPROXIMATE_INDEXES = """
    SELECT ARRAY(
        SELECT DISTINCT objid::text
        FROM pg_am m JOIN pg_opclass c ON c.opcmethod = m.oid
        JOIN pg_depend ON refclassid = 'pg_opclass'::regclass AND refobjid = c.oid
        WHERE m.oid >= 16384 AND amname <> 'rum' AND classid = 'pg_class'::regclass
          AND EXISTS (SELECT FROM pg_amop WHERE amopfamily = c.opcfamily AND amoppurpose = 'o'))"""
USES = """
    SELECT CASE WHEN pg_catalog.current_setting('track_counts')::pg_catalog.bool THEN pg_catalog.concat(
        pg_catalog.sum(pg_catalog.pg_stat_get_xact_numscans(index)), ' ',
        pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_returned(index))) END
    FROM pg_catalog.unnest($1::pg_catalog.text[]::pg_catalog.oid[]) index"""

# The SQL before a placeholder that is turned into a tsquery, with its configuration if any.
BEFORE_WORDS = re.compile(
    r"(?:any_words|to_tsquery)\s*\(\s*(?:'([\w.]+)'\s*(?:::\s*regconfig\s*)?,\s*)?\Z", re.IGNORECASE
)


class ApproximateIndexes:
    """Their counters show a scan even from within a function, which no plan would."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._oids = only_value(catalog_step(session, lambda: session.query(APPROXIMATE_INDEXES)))

    def uses(self) -> object:
        """Equal before and after a statement of the same step, unless that may have used one."""
        if not self._oids:
            return None
        return only_value(self._session.query(USES, "text[]", self._oids)) or object()


def has_no_searchable_word(session: Session, branch: Branch, arguments: Arguments) -> bool:
    """Whether it searches by words, and was given only stop words and punctuation."""
    parameters, lengths = Parameters(), []
    for before, name in zip(branch.parts[::2], branch.placeholders, strict=False):
        if (call := BEFORE_WORDS.search(before)) and isinstance(arguments.get(name), str):
            config = f"{parameters.bind(call[1])}::pg_catalog.regconfig, " if call[1] else ""
            words = f"pg_catalog.to_tsvector({config}{parameters.bind(arguments[name])})"
            lengths.append(f"pg_catalog.length({words})")
    if not lengths:
        return False
    return not only_value(session.run(f"SELECT GREATEST({', '.join(lengths)})", parameters))
