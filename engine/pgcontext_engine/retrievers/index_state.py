"""How much of a retriever's index is built and embedded, among the rows that the caller may read."""

from dataclasses import dataclass, replace

from ..errors import DENIED, EngineError
from ..host import Host
from ..session import BindParameters, only_value, prepared, qualified
from ..sources.binding import Binding
from ..sources.rows import RowReader, make_reader
from ..storage.choice import Storage, storage_of
from ..storage.chunk_vectors import ChunkVectors
from ..workers import admission, dispatch, frames
from . import lookup
from .definition import Definition

IS_OWNER = "SELECT pg_has_role($1::oid, 'USAGE')"
COUNTS = qualified("""
    SELECT pg.count(*) FILTER (WHERE (c.number pg.= 0) IS NOT FALSE) AS n_rows,
           pg.count(*) FILTER (WHERE c.number pg.= 0) AS n_indexed_rows, pg.count(c.digest) AS n_chunks,
           pg.count(*) FILTER (WHERE c.vector IS NOT NULL) AS n_embedded_chunks
    FROM {} WHERE {}""")


@dataclass
class IndexState:
    """Counts are of the rows that the caller may read."""

    #: The command that makes or repairs the index. It is None for a view that names no index_table.
    init_command: str | None
    #: Whether the table has an index of this text. If not, the other fields say nothing.
    has_index: bool = False
    has_triggers: bool = False
    n_rows: int = 0
    n_indexed_rows: int = 0
    n_chunks: int = 0
    #: None if the index holds no vectors for this retriever, or if its embedder's model is not known.
    n_embedded_chunks: int | None = None


def describe(host: Host, name: object) -> IndexState:
    definition, binding = lookup.resolve(host, name)
    reader, storage = _reader(binding), storage_of(binding, definition.index_table)
    if storage.index is None:
        reader.require_select()
        return IndexState(storage.init_command())
    model, parameters = _model_tag(host, definition, storage), BindParameters()
    entries = ChunkVectors(storage.index, model or "").entries(reader, parameters, with_rows=False)
    sql = COUNTS.format(entries.from_sql, entries.condition or reader.condition(parameters))
    (counts,) = reader.run(sql, parameters, {**entries.settings, "jit": "off"})
    state = IndexState(storage.init_command(), True, storage.index.has_triggers, **counts)
    return state if model else replace(state, n_embedded_chunks=None)


def _reader(binding: Binding) -> RowReader:
    """Return a reader of the caller's tenant. The table's owner need not name one."""
    try:
        return make_reader(binding)
    except EngineError as error:
        is_owner = prepared(IS_OWNER, "oid", binding.table.owner)
        if error.sqlstate == DENIED and only_value(binding.host.session.read_catalog(is_owner)):
            return RowReader(binding, tenant=None)
        raise


def _model_tag(host: Host, definition: Definition, storage: Storage) -> str | None:
    for branch in definition.branches:
        if branch.embedder and storage.keeps_vectors_for(branch.column):
            embedder = admission.get_model(host.definitions, "embedder", branch.embedder)
            model = dispatch.resolve_model(host.session, embedder)
            if not isinstance(model, frames.WorkerFailure):
                return frames.model_tag(model.model, model.model_revision)
    return None
