"""What a role may do, and what it may choose from, so that an editor offers nothing else."""

import json
from typing import Any

from pgcontext_engine import values
from pgcontext_engine.search import searches
from pgcontext_engine.session import only_value
from pgcontext_engine.sources import vectors, words
from pgcontext_engine.sources.datatypes import FIRST_USER_OID

from ..database.session import ClientSession
from ..database.statements import bound, in_extension
from ..errors import NotFound

OWN_TABLES = f"""
    SELECT oid FROM pg_class c
    WHERE relkind IN ('r', 'p', 'v', 'm') AND relpersistence <> 't' AND NOT relispartition
      AND oid >= {FIRST_USER_OID}
      AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
      AND EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                  WHERE attrelid = c.oid AND attnum > 0 AND typcategory = 'S')"""
READER = """
    SELECT json_build_object('role', current_user, 'may', '{}'::text[], 'own_searches', '{}'::text[])::text"""
CALLER = f"""
    WITH granted AS (
        SELECT proname FROM pg_proc WHERE pronamespace = 'pgcontext'::regnamespace
        GROUP BY proname HAVING bool_and(has_function_privilege(oid, 'EXECUTE')))
    SELECT json_build_object(
        'role', current_user,
        'may', ARRAY(
            SELECT proname FROM granted
            WHERE proname IN ('register_retriever', 'certify_retriever', 'decertify_retriever', 'drop_search')
               OR proname = 'create_search' AND 'create_collection' IN (TABLE granted) AND EXISTS ({OWN_TABLES})
            ORDER BY 1),
        'own_searches', ARRAY(
            SELECT name FROM pgcontext._collections
            LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
                ON (nspname, relname) = (table_schema, table_name)
            WHERE is_search AND pg_has_role(coalesce(relowner, 'pg_database_owner'::regrole), 'USAGE')
            ORDER BY 1))::text"""
MODELS = """(
    SELECT coalesce(json_agg(json_build_object('name', {0}, 'model', model, 'external', external IS TRUE,
                                               'max_candidates', max_candidates) ORDER BY {0}), '[]')
    FROM pgcontext.{0}s WHERE usable AND coalesce(pgcontext._has_any_role(allowed_roles), external IS NOT TRUE))"""
# $1 has the names of init's columns: for words, for vectors, and for their model.
CHOICES = f"""
    SELECT json_build_object(
        'tables', ARRAY(
            SELECT json_build_object(
                'name', own.oid::regclass,
                'needs_key', NOT EXISTS (SELECT FROM pg_index WHERE indrelid = own.oid AND indisprimary),
                'has_vectors', bool_or(attname = ($1::name[])[2] AND typname <> 'tsvector'),
                'columns', json_agg(json_build_object(
                    'name', attname, 'is_text', typcategory = 'S',
                    'is_prepared', EXISTS (
                        SELECT FROM pg_attribute made
                        JOIN pg_attrdef f ON (adrelid, adnum) = (made.attrelid, made.attnum)
                        JOIN pg_depend ON (classid, objid, refobjid) = (f.tableoid, f.oid, own.oid)
                        WHERE (made.attrelid, made.attname, refobjsubid) = (own.oid, ($1::name[])[1], a.attnum))
                    ) ORDER BY attnum) FILTER (WHERE attname <> ALL ($1::name[])))
            FROM ({OWN_TABLES}) own
            JOIN pg_attribute a ON attrelid = own.oid AND attnum > 0 JOIN pg_type t ON t.oid = atttypid
            GROUP BY own.oid ORDER BY own.oid::regclass::text),
        'sources', ARRAY(
            SELECT json_build_object(
                'collection', collection, 'source', source_name, 'text_columns', text_columns,
                'table', format('%I.%I', table_schema, table_name), 'key_columns', key_columns)
            FROM pgcontext.sources s JOIN pgcontext.collections USING (collection)
            WHERE s.usable ORDER BY collection, source_name LIMIT 100),
        'rerankers', {MODELS.format("reranker")},
        'embedders', {MODELS.format("embedder")},
        'languages', ARRAY(SELECT oid::regconfig::text FROM pg_ts_config ORDER BY 1))::text"""
SEARCH = """
    SELECT json_build_object(
        'revision', r.revision, 'definition', definition, 'collection', pgcontext._describe(name),
        'table', format('%I.%I', table_schema, table_name))::text
    FROM pgcontext.retrievers r JOIN pgcontext._collections USING (name) WHERE name = $1::text AND is_search"""


def caller(session: ClientSession, has_extension: bool) -> str:
    with in_extension():
        return str(only_value(session.read_catalog(bound(CALLER if has_extension else READER))))


def choices(session: ClientSession) -> str:
    vector = vectors.DEFAULT_COLUMN
    made = [words.DEFAULT_COLUMN, vector, vectors.model_column(vector)]
    with in_extension():
        return str(only_value(session.read_catalog(bound(CHOICES, made))))


def search_settings(session: ClientSession, name: str) -> str:
    """The arguments with which create_search would make this search again."""
    with in_extension():
        rows = session.read_catalog(bound(SEARCH, name))
    found = json.loads(only_value(rows)) if rows else None
    settings = found and _settings(found["definition"], found["collection"])
    if not (found and settings):
        raise NotFound(
            "there is no such search, or it has been changed in a way that create_search cannot say",
            "Edit its definition as a retriever's.",
        )
    place = {"name": name, "revision": found["revision"], "source_table": found["table"]}
    return values.dumps(place | settings)


def _settings(definition: dict[str, Any], collection: dict[str, Any]) -> dict[str, object] | None:
    """None unless they say all that is registered, so that saving them loses nothing."""
    sources = {each["name"]: each for each in collection["sources"] or []}
    source, filters = sources.get(searches.SOURCE), collection["filters"] or []
    search = searches.behind(definition)
    if not (source and search) or source["version_column"] or source["max_text_chars"]:
        return None
    if any(each["jsonb_path"] or each["name"] != each["column_name"] for each in filters):
        return None
    return {
        "text_columns": source["text_columns"],
        "filter_columns": [each["name"] for each in filters],
        "key_columns": None if collection["key_is_primary"] else collection["key_columns"],
        "allow_external": source["allow_external"],
        **search._asdict(),
    }
