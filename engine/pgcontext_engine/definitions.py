"""What has been registered, as the engine sees it. Where it is kept is the host's business."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    import ssl

Kind = Literal["reranker", "embedder"]


class ColumnSnapshot(NamedTuple):
    """What a column was when it was registered, or is now."""

    attnum: int
    type: str
    type_oid: str  # As JSON has it.
    typmod: int
    collation: str


ColumnSnapshots = dict[str, ColumnSnapshot]


class ViewSnapshot(NamedTuple):
    """What a view was when it was registered, or is now."""

    is_materialized: bool
    is_security_invoker: bool
    is_security_barrier: bool
    #: The server's major version. A definition's digest means nothing under another.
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
    """A collection, with all that is registered on it."""

    name: str
    id: int
    revision: int
    #: Whether it was made for a search, whose user need not know of collections.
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
    #: None stands for whichever a worker serves, if it serves only one.
    model: str | None
    model_revision: int | None
    #: What its worker said when it was registered. Each greeting says it again.
    external: bool | None
    #: Whether the caller is in its allowed_roles. None if it has no such list.
    caller_is_allowed: bool | None
    has_allowed_roles: bool
    max_candidates: int
    max_timeout_millis: int
    #: Why it is switched off, if it is.
    disabled_reason: str | None
    #: Whether nothing may go to it if it is external, not even text that the caller holds.
    must_be_internal: bool = False

    @property
    def title(self) -> str:
        return f'{self.kind} "{self.name}"'


class Retriever(NamedTuple):
    name: str
    revision: int
    #: Its definition, as parsed JSON.
    document: dict[str, Any]
    is_search: bool
    #: The columns that it names, as they were when it was registered. None stands for now.
    snapshots: ColumnSnapshots | None
    #: The collection that it was registered on. None once that has been dropped.
    collection_id: int | None
    caller_is_allowed: bool | None


class Definitions(Protocol):
    """Each method answers as of now, for the caller."""

    def collection(self, name: str) -> RegisteredCollection | None: ...

    def model(self, kind: Kind, name: str) -> Model | None: ...

    def retriever(self, name: str) -> Retriever | None: ...

    def max_rows(self) -> int:
        """The most rows that any retriever may return."""
