"""The engine's definitions, read from the extension's tables."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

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
from pgcontext_engine.session import Session

Record = TypeVar("Record", bound=NamedTuple)

COLLECTION = "SELECT pgcontext._describe($1::pg_catalog.text)::pg_catalog.text"
MODEL = """
    SELECT *, pgcontext._has_any_role(allowed_roles) AS caller_is_allowed, problem AS disabled_reason,
           (pg_catalog.cardinality(allowed_roles) OPERATOR(pg_catalog.>) 0) IS TRUE AS has_allowed_roles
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
        described = self._session.query_value(COLLECTION, "text", name)
        if described is None:
            return None
        row = json.loads(described)
        row["table_oid"] = int(row["table_oid"])
        row["key_columns"] = row["key_columns"] or list(row["columns"])
        row["views"] = [ViewSnapshot(**each) for each in row["views"]]
        sources = {each["name"]: _record(TextSource, each) for each in row["sources"] or []}
        filters = {each["name"]: _filter_key(each) for each in row["filters"] or []}
        return _record(RegisteredCollection, row, sources=sources, filters=filters)

    def model(self, kind: Kind, name: str) -> Model | None:
        for row in self._session.query(MODEL.format(kind), "text", name):
            files = row["tls_ca_file"], row["tls_cert_file"], row["tls_key_file"]
            tls = TlsFiles(*files) if row["tls_ca_file"] else None
            return _record(Model, row, kind=kind, name=name, tls=tls)
        return None

    def retriever(self, name: str) -> Retriever | None:
        for row in self._session.query(RETRIEVER, "text", name):
            document = values.parse(row["definition"], "definition", limits.DEFINITION_JSON)
            columns = json.loads(row["columns"])
            return _record(Retriever, row, name=name, document=document, columns=columns)
        return None

    def max_rows(self) -> int:
        return int(self._session.query_value("SELECT max_rows FROM pgcontext.settings"))


def snapshots_json(snapshots: ColumnSnapshots) -> str:
    return values.dumps({name: snapshot._asdict() for name, snapshot in snapshots.items()})


def _filter_key(row: Mapping[str, Any]) -> FilterKey:
    return _record(FilterKey, row, column=row["column_name"], path=row["jsonb_path"])


def _record(cls: type[Record], row: Mapping[str, Any], **overrides: object) -> Record:
    """Build a record from the columns that have its fields' names. `columns` fills `snapshots`."""
    fields = {**cls._field_defaults, **row, **overrides}
    if "snapshots" in cls._fields:
        stored = fields["columns"].items()
        fields["snapshots"] = {name: ColumnSnapshot(**snapshot) for name, snapshot in stored}
    return cls._make(fields[name] for name in cls._fields)
