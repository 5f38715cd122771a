"""Writing a test's searches and retrievers as a file, for the host that has no extension."""

import json

from pgcontext_engine.session import identifier
from pgcontext_extension.registry import Registry
from pgcontext_rerank.database.session import ClientSession


def toml(value):
    if isinstance(value, dict):
        given = (f"{toml(key)} = {toml(each)}" for key, each in value.items() if each is not None)
        return f"{{{', '.join(given)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def write(path, **sections):
    path.write_text("".join(f"{name} = {toml(each)}\n" for name, each in sections.items()))
    return path


def like_registered(connection, name, created):
    """The sections of a file that says what is registered under this name.

    For a search, `created` has the arguments that create_search was given.
    """
    registry = Registry(ClientSession.on(connection))

    def worker(kind, model):
        first, *others = registry.model(kind, model).addresses
        return {"address": first, "more_addresses": others}

    if created:
        models = {
            kind: worker(kind, created[kind])
            for kind in ("embedder", "reranker")
            if created.get(kind)
        }
        return {"searches": {name: created | models}, "max_rows": registry.max_rows()}
    definition = json.loads(json.dumps(registry.retriever(name).document, default=float))
    collection = registry.collection(definition.pop("collection"))
    source = collection.sources[definition.pop("source")]
    if "rerank" in definition:
        definition["rerank"]["reranker"] = worker("reranker", definition["rerank"]["reranker"])
    filters = collection.filters.values()
    definition |= {
        "source_table": identifier(collection.table_schema, collection.table_name),
        "key_columns": None if collection.key_is_primary else collection.key_columns,
        "filter_columns": [each.column for each in filters if not each.path],
        "filter_paths": {each.name: [each.column, *each.path] for each in filters if each.path},
        **{
            field: getattr(source, field)
            for field in ("text_columns", "version_column", "max_text_chars", "allow_external")
        },
    }
    return {"retrievers": {name: definition}, "max_rows": registry.max_rows()}
