"""The engine's definitions, read from the extension's tables."""

import json
from collections.abc import Mapping
from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.definitions import (
    ColumnSnapshot,
    ColumnSnapshots,
    FilterKey,
    Kind,
    Model,
    RegisteredCollection,
    Retriever,
    TextSource,
    TlsFiles,
    ViewSnapshot,
)
from pgcontext_engine.session import Session, only_value

COLLECTION = "SELECT pgcontext._describe($1::pg_catalog.text)::pg_catalog.text"
MODEL = """
    SELECT *, pgcontext._has_any_role(allowed_roles) AS caller_is_allowed
    FROM pgcontext.{0}s WHERE {0} OPERATOR(pg_catalog.=) $1::pg_catalog.text"""
RETRIEVER = """
    SELECT r.revision, definition::pg_catalog.text, r.columns::pg_catalog.text,
           CASE WHEN orphaned_by IS NULL THEN c.id END AS collection_id,
           (c.is_search AND c.name OPERATOR(pg_catalog.=) r.name) IS TRUE AS is_search,
           pgcontext._has_any_role(allowed_roles) AS caller_is_allowed
    FROM pgcontext._retrievers r
    LEFT JOIN pgcontext._collections c
        ON c.name OPERATOR(pg_catalog.=) (definition OPERATOR(pg_catalog.->>) 'collection')
    WHERE r.name OPERATOR(pg_catalog.=) $1::pg_catalog.text"""


class Registry:
    def __init__(self, session: Session) -> None:
        self._session = session

    def collection(self, name: str) -> RegisteredCollection | None:
        described = only_value(self._session.query(COLLECTION, "text", name))
        if described is None:
            return None
        row = json.loads(described)
        return RegisteredCollection(
            name=row["name"],
            id=row["id"],
            revision=row["revision"],
            is_search=row["is_search"],
            table_schema=row["table_schema"],
            table_name=row["table_name"],
            table_oid=int(row["table_oid"]),
            has_valid_oids=row["has_valid_oids"],
            key_columns=row["key_columns"] or list(row["columns"]),
            key_is_primary=row["key_is_primary"],
            snapshots=_snapshots(row["columns"]),
            views=[ViewSnapshot(**each) for each in row["views"]],
            sources={each["name"]: _source(each) for each in row["sources"] or []},
            filters={each["name"]: _filter_key(each) for each in row["filters"] or []},
        )

    def model(self, kind: Kind, name: str) -> Model | None:
        for row in self._session.query(MODEL.format(kind), "text", name):
            files = row["tls_ca_file"], row["tls_cert_file"], row["tls_key_file"]
            return Model(
                kind=kind,
                name=name,
                addresses=row["addresses"],
                tls=TlsFiles(*files) if row["tls_ca_file"] else None,
                model=row["model"],
                model_revision=row["model_revision"],
                external=row["external"],
                caller_is_allowed=row["caller_is_allowed"],
                has_allowed_roles=bool(row["allowed_roles"]),
                max_candidates=row["max_candidates"],
                max_timeout_millis=row["max_timeout_millis"],
                disabled_reason=row["problem"],
            )
        return None

    def retriever(self, name: str) -> Retriever | None:
        for row in self._session.query(RETRIEVER, "text", name):
            return Retriever(
                name=name,
                revision=row["revision"],
                document=values.parse(row["definition"], "definition", limits.DEFINITION_JSON),
                is_search=row["is_search"],
                snapshots=_snapshots(json.loads(row["columns"])),
                collection_id=row["collection_id"],
                caller_is_allowed=row["caller_is_allowed"],
            )
        return None

    def max_rows(self) -> int:
        return int(only_value(self._session.query("SELECT max_rows FROM pgcontext.settings")))


def snapshots_json(snapshots: ColumnSnapshots) -> str:
    return values.dumps({name: snapshot._asdict() for name, snapshot in snapshots.items()})


def _snapshots(stored: Mapping[str, Any]) -> ColumnSnapshots:
    return {name: ColumnSnapshot(**snapshot) for name, snapshot in stored.items()}


def _source(row: Mapping[str, Any]) -> TextSource:
    return TextSource(
        name=row["name"],
        id=row["id"],
        revision=row["revision"],
        text_columns=row["text_columns"],
        version_column=row["version_column"],
        max_text_chars=row["max_text_chars"],
        allow_external=row["allow_external"],
        snapshots=_snapshots(row["columns"]),
    )


def _filter_key(row: Mapping[str, Any]) -> FilterKey:
    return FilterKey(
        name=row["name"],
        id=row["id"],
        revision=row["revision"],
        column=row["column_name"],
        path=row["jsonb_path"],
        snapshots=_snapshots(row["columns"]),
    )
