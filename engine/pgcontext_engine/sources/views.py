"""What a view reads, at any depth, and with whose rights."""

import json
from typing import NamedTuple

from ..definitions import Pins, ViewPin
from ..session import Session

# One row for each way in which a relation is reached. The first is the view itself.
#
# A security_invoker view reads as the caller, even from within another view. Any other reads
# as its owner. A partition has no policies of its own parent, so reading it goes past those.
#
# The digest is of the stored query less its positions in the text. pg_get_viewdef() would lock
# each table. currtid2() looks past the transaction's snapshot, as the parser does.
DESCRIBE = r"""
    WITH RECURSIVE reads (relation, reader, is_stored) AS (
        SELECT $1::oid, 0::oid, false
        UNION
        SELECT d.refobjid, v.oid, is_stored OR v.relkind = 'm'
        FROM reads
        JOIN pg_class v ON v.oid = relation
        JOIN pg_rewrite w ON w.ev_class = v.oid AND w.ev_type = '1'
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> v.oid)
    SELECT c.oid::int8, c.oid::regclass::text AS name, c.relkind::text AS kind, c.relowner::int8 AS owner,
           reader::int8, is_stored, c.relrowsecurity AS has_policies,
           (SELECT o.rolsuper OR o.rolbypassrls
                   OR pg_has_role(o.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity
            FROM pg_class v JOIN pg_roles o ON o.oid = v.relowner WHERE v.oid = reader) AS readers_owner_escapes,
           EXISTS (
               WITH RECURSIVE ancestors (oid) AS (
                   SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
                   UNION SELECT inhparent FROM pg_inherits JOIN ancestors a ON inhrelid = a.oid)
               SELECT FROM ancestors JOIN pg_class USING (oid) WHERE relrowsecurity) AS parent_has_policies,
           ARRAY(SELECT option_name FROM pg_options_to_table(c.reloptions)
                 WHERE CASE WHEN option_name LIKE 'security%' THEN option_value::boolean END) AS options,
           current_setting('server_version_num')::int / 10000 AS server,
           encode(sha256(convert_to(
               regexp_replace(w.ev_action, ':(\w*location|stmt_len|\w*list_start|\w*list_end) -?\d+', '', 'g'),
               'UTF8')), 'hex') AS definition,
           CASE WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
                THEN currtid2('pg_class', c.ctid) <> c.ctid OR currtid2('pg_rewrite', w.ctid) <> w.ctid
           END AS is_outdated,
           (SELECT json_agg((SELECT json_object_agg(attname, atttypid) FROM pg_attribute
                             WHERE attrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1])))
            FROM pg_index
            WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
           )::text AS unique_keys
    FROM reads JOIN pg_class c ON c.oid = relation
    LEFT JOIN pg_rewrite w ON w.ev_class = c.oid AND w.ev_type = '1'"""


class Read(NamedTuple):
    """One relation, as one view reads it."""

    oid: int
    name: str
    kind: str
    owner: int
    view: ViewPin | None
    #: Whether its rows reach the caller through a materialized view.
    is_stored: bool
    is_read_as_caller: bool
    is_read_past_policies: bool
    #: Whether it has changed since the transaction's snapshot, which this description is from.
    is_outdated: bool
    #: The columns of each unique index, with the OIDs of their types.
    unique_keys: list[dict[str, str]]


class Beneath(NamedTuple):
    reads: list[Read]

    @property
    def pins(self) -> list[ViewPin]:
        return sorted({each.oid: each.view for each in self.reads if each.view}.values())

    @property
    def tables(self) -> list[Read]:
        return [each for each in self.reads if not each.view]

    @property
    def is_partitioned(self) -> bool:
        return any(each.kind == "p" and not each.is_stored for each in self.reads)

    @property
    def is_outdated(self) -> bool:
        return any(each.is_outdated for each in self.reads)

    @property
    def read_past_policies(self) -> Read | None:
        return next((each for each in self.reads if each.is_read_past_policies), None)

    def seems_to_index(self, key: Pins) -> bool:
        """Whether columns of the key's names and types have a unique index."""
        types = {name: pin.type_oid for name, pin in key.items()}
        return any(
            unique.items() <= types.items()
            for each in self.reads
            if not each.is_stored
            for unique in each.unique_keys
        )


def describe(session: Session, oid: int) -> Beneath:
    rows = session.query(DESCRIBE, "oid", oid)
    invokers = {row["oid"] for row in rows if "security_invoker" in row["options"]}
    reads = []
    for row in rows:
        view = None
        if row["definition"]:
            is_barrier = "security_barrier" in row["options"]
            identity = row["server"], row["definition"]
            view = ViewPin(row["kind"] == "m", row["oid"] in invokers, is_barrier, *identity)
        is_guarded = row["has_policies"] or row["parent_has_policies"]
        as_caller = row["reader"] in invokers and not row["is_stored"]
        escapes = row["is_stored"] or row["readers_owner_escapes"] or not row["has_policies"]
        reads.append(
            Read(
                oid=row["oid"],
                name=row["name"],
                kind=row["kind"],
                owner=row["owner"],
                view=view,
                is_stored=row["is_stored"],
                is_read_as_caller=as_caller,
                is_read_past_policies=is_guarded and escapes and not as_caller,
                is_outdated=bool(row["is_outdated"]),
                unique_keys=json.loads(row["unique_keys"] or "[]"),
            )
        )
    return Beneath(reads)
