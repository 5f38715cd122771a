"""The registered objects that the engine reads. Each host decides where they are stored."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    import ssl

Kind = Literal["reranker", "embedder"]
#: A collection's tenant column is registered as the filter key of this name.
TENANT_KEY = "pgcontext.tenant"


class ColumnSnapshot(NamedTuple):
    """A column's catalog entry, either as registered or as it is now."""

    attnum: int
    type: str
    type_oid: str  # PostgreSQL writes an OID to JSON as a string.
    typmod: int
    collation: str


ColumnSnapshots = dict[str, ColumnSnapshot]


class ViewSnapshot(NamedTuple):
    """A view's options and definition, either as registered or as they are now."""

    is_materialized: bool
    is_security_invoker: bool
    is_security_barrier: bool
    #: The server's major version. Digests of definitions are comparable only within one.
    server: int
    definition: str


class TextSource(NamedTuple):
    name: str
    id: int
    revision: int
    text_columns: list[str]
    version_column: str | None
    max_text_chars: int | None
    allow_external: bool
    snapshots: ColumnSnapshots


class FilterKey(NamedTuple):
    name: str
    id: int
    revision: int
    column: str
    path: list[str] | None
    snapshots: ColumnSnapshots


class RegisteredCollection(NamedTuple):
    name: str
    id: int
    revision: int
    #: Whether create_search() made it. If so, messages must not call it a collection.
    is_search: bool
    table_schema: str
    table_name: str
    table_oid: int
    #: False in a database restored from a dump, where OIDs and attnums mean nothing.
    has_valid_oids: bool
    key_columns: list[str]
    key_is_primary: bool
    snapshots: ColumnSnapshots
    views: list[ViewSnapshot]
    sources: dict[str, TextSource]
    filters: dict[str, FilterKey]

    @property
    def filter_names(self) -> list[str]:
        """Return the keys that are meant for callers' filters."""
        return [each for each in self.filters if each != TENANT_KEY]


class TlsFiles(NamedTuple):
    authority: str
    certificate: str
    key: str | None


Tls: TypeAlias = "TlsFiles | ssl.SSLContext | None"


class Model(NamedTuple):
    """A reranker or an embedder: one model, and the workers that serve it."""

    kind: Kind
    name: str
    addresses: list[str]
    tls: Tls
    #: None means the worker's only model.
    model: str | None
    model_revision: int | None
    #: What the worker reported at registration. Each send uses the worker's current greeting.
    external: bool | None
    #: Whether the caller is in its allowed_roles. None if it has no such list.
    caller_is_allowed: bool | None
    has_allowed_roles: bool
    max_candidates: int
    max_timeout_millis: int
    disabled_reason: str | None
    #: If true, an external model is refused even for text that the caller supplied.
    must_be_internal: bool = False

    @property
    def title(self) -> str:
        return f'{self.kind} "{self.name}"'


class Retriever(NamedTuple):
    name: str
    revision: int
    #: The parsed JSON definition.
    document: dict[str, Any]
    is_search: bool
    #: The columns that it names, as registered. None means to use the current ones.
    snapshots: ColumnSnapshots | None
    #: The collection that it was registered on. None once that has been dropped.
    collection_id: int | None
    caller_is_allowed: bool | None


class Definitions(Protocol):
    """Looks up the current definitions on behalf of the calling role."""

    def collection(self, name: str) -> RegisteredCollection | None: ...

    def model(self, kind: Kind, name: str) -> Model | None: ...

    def retriever(self, name: str) -> Retriever | None: ...

    def max_rows(self) -> int:
        """Return the most rows that any retriever may return."""
