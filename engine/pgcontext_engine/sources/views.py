"""Finding the relations that a view reads, at any depth, and whose privileges apply to each."""

import json
from collections.abc import Mapping
from typing import Any

from ..definitions import ViewSnapshot
from ..session import Rows
from .dependencies import Dependency, ViewDependencies

# It returns one row for each path to a relation. The first is the view itself.
#
# A security_invoker view reads as the caller, even from within another view. Any other reads as
# its owner, and so do the policies that it meets. Policies that name roles are chosen by that
# owner's roles. A partition does not have its parent's policies, so reading it bypasses them.
#
# The digest is of the stored query, without its text positions and the lists of its tables'
# columns. pg_get_viewdef() would lock each table. currtid2() looks past the transaction's
# snapshot, as the parser does.
DESCRIBE = r"""
    WITH RECURSIVE reads (relation, reader, is_materialized, is_for_a_policy) AS (
        SELECT $1::oid, 0::oid, false, false
        UNION
        SELECT d.refobjid, CASE WHEN dependent.is_policy THEN reader ELSE c.oid END,
               is_materialized OR c.relkind = 'm', is_for_a_policy OR dependent.is_policy
        FROM reads JOIN pg_class c ON c.oid = relation, LATERAL (
            SELECT tableoid, oid, false FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'
            UNION ALL
            SELECT tableoid, oid, true FROM pg_policy
            WHERE polrelid = c.oid AND c.relrowsecurity AND polcmd IN ('*', 'r') AND NOT EXISTS (
                SELECT FROM pg_class v, pg_options_to_table(v.reloptions)
                WHERE v.oid = reader AND CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END)
        ) dependent (classid, objid, is_policy) JOIN pg_depend d USING (classid, objid)
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> c.oid)
    SELECT c.oid::int8, c.oid::regclass::text AS name, c.relkind::text AS kind, reader::int8,
           is_materialized, is_for_a_policy, c.relrowsecurity AS has_policies,
           pg_has_role((SELECT relowner FROM pg_class WHERE oid = $1::oid), c.relowner, 'USAGE') AS has_view_owner,
           (SELECT o.rolsuper OR o.rolbypassrls
                   OR pg_has_role(o.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity
                   OR EXISTS (SELECT FROM pg_policy
                              WHERE polrelid = c.oid AND polcmd IN ('*', 'r') AND polroles <> '{0}')
            FROM pg_class v JOIN pg_roles o ON o.oid = v.relowner WHERE v.oid = reader) AS view_owner_bypasses,
           EXISTS (
               WITH RECURSIVE ancestors (oid) AS (
                   SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
                   UNION SELECT inhparent FROM pg_inherits JOIN ancestors a ON inhrelid = a.oid)
               SELECT FROM ancestors JOIN pg_class USING (oid) WHERE relrowsecurity) AS parent_has_policies,
           (SELECT min(f.oid::regprocedure::text) FROM pg_depend d JOIN pg_proc f ON f.oid = d.refobjid
            WHERE (d.classid, d.objid, d.refclassid) = (w.tableoid, w.oid, f.tableoid)
              AND (is_materialized OR c.relkind = 'm') AND provolatile <> 'i'
              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (f.tableoid, f.oid, 'e'))
           ) AS stored_function,
           ARRAY(SELECT option_name FROM pg_options_to_table(c.reloptions)
                 WHERE CASE WHEN option_name LIKE 'security%' THEN option_value::boolean END) AS options,
           current_setting('server_version_num')::int / 10000 AS server,
           encode(sha256(convert_to(regexp_replace(w.ev_action,
               ':(\w*location|stmt_len|\w*list_start|\w*list_end) -?\d+|:colnames \(([^()\\]|\\.)*\)', '', 'g'),
               'UTF8')), 'hex') AS definition,
           w.ev_action::text ~ ':has(Aggs|WindowFuncs) true|:(group|distinct)Clause \(|:limit(Count|Offset) \{'
               AS combines_rows,
           is_snapshot_old,
           CASE WHEN is_snapshot_old
                THEN currtid2('pg_class', c.ctid) <> c.ctid OR currtid2('pg_rewrite', w.ctid) <> w.ctid
           END AS is_outdated,
           (SELECT json_agg((SELECT json_object_agg(attname, atttypid) FROM pg_attribute
                             WHERE attrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1])))
            FROM pg_index
            WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
           )::text AS unique_keys
    FROM (SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')) t (is_snapshot_old),
         reads JOIN pg_class c ON c.oid = relation
    LEFT JOIN pg_rewrite w ON w.ev_class = c.oid AND w.ev_type = '1'"""


def from_rows(rows: Rows) -> ViewDependencies:
    invokers = {row["oid"] for row in rows if "security_invoker" in row["options"]}
    relations, bypass_reasons = [], []
    for row in rows:
        as_caller = row["reader"] in invokers and not row["is_materialized"]
        if not as_caller or row["stored_function"]:
            bypass_reasons.append(_rls_bypass_reason(row))
        if row["is_for_a_policy"]:
            continue
        view = None
        if row["definition"]:
            is_barrier = "security_barrier" in row["options"]
            identity = row["server"], row["definition"]
            view = ViewSnapshot(row["kind"] == "m", row["oid"] in invokers, is_barrier, *identity)
        relations.append(
            Dependency(
                oid=row["oid"],
                name=row["name"],
                kind=row["kind"],
                view=view,
                has_view_owner=row["has_view_owner"],
                is_materialized=row["is_materialized"],
                is_read_as_caller=as_caller,
                combines_rows=bool(row["combines_rows"]),
                unique_keys=json.loads(row["unique_keys"] or "[]"),
            )
        )
    is_outdated = any(row["is_outdated"] for row in rows)
    return ViewDependencies(relations, next(filter(None, bypass_reasons), None), is_outdated)


def _rls_bypass_reason(row: Mapping[str, Any]) -> str | None:
    """Return how a relation that is not read as the caller bypasses row-level security, or None."""
    if row["stored_function"]:
        return f"stores results of {row['stored_function']}, which may bypass row-level security"
    if not (row["has_policies"] or row["parent_has_policies"]):
        return None
    if row["is_materialized"] or row["view_owner_bypasses"] or not row["has_policies"]:
        return f"bypasses the row-level security of table {row['name']}"
    if row["is_snapshot_old"]:  # An old snapshot could miss that the owner now bypasses RLS.
        return (
            f"reads table {row['name']} as its owner, whose row-level security "
            "can be confirmed only under READ COMMITTED"
        )
    return None
