"""A search that names only its table, and takes its text columns and its models from the index."""

from pgcontext_engine.errors import not_found, redacted
from pgcontext_engine.session import Session, Statement
from pgcontext_engine.sources import catalog
from pgcontext_engine.storage.choice import Storage

from ... import presets
from . import entries
from .entries import Entry


class IndexedSearches:
    def __init__(self) -> None:
        self._complete: dict[tuple[object, ...], Entry] = {}

    def complete(self, session: Session, entry: Entry) -> Entry:
        """Return the entry with what its table's index records now."""
        if entry.incomplete is None:
            return entry
        given, folder = entry.incomplete
        table = catalog.find_table(session, entry.settings["source_table"])
        index = Storage(session, table, [], entry.settings["index_table"]).any_index
        if index is None:
            with redacted(f"reading {table.title}", "The role needs SELECT on it."):
                session.step(Statement(f"SELECT FROM {table.sql} LIMIT 0", mode="one_shot"))
            raise not_found(
                f"{table.title} has no index that this role can read, and the search names no text columns",
                "Run `pgcontext-rerank init TABLE --text COLUMN --models english --apply`, or name the columns.",
            )
        identity = entry.name, index.preset, *index.text_columns
        if identity not in self._complete:
            # A model that is given, even as None, takes the place of the preset's.
            kinds = [each for each in entries.KINDS if index.preset and each not in given]
            models: dict[str, object] = {
                each: presets.manifest(getattr(presets.get(index.preset or ""), each))
                for each in kinds
            }
            settings: dict[str, object] = {**given, **models, "text_columns": index.text_columns}
            self._complete[identity] = entries.search(entry.name, settings, folder)
        return self._complete[identity]
