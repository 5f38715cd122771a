"""A search: the retriever that a table, its text and its models make by default."""

import json
from typing import Any, NamedTuple

from .. import limits, values
from ..ranking import answers
from ..session import Session
from ..sources import datatypes, vectors, words
from ..sources.catalog import Table

SOURCE = "text"
QUESTION = {"name": "q", "type": "STRING", "required": True, "description": "In plain words"}
QUESTIONS_VECTOR = {"name": "vector", "type": "VECTOR", "description": "The question's vector"}
# How much of the fused score, which is from 0 to 1, is added to the reranker's logit.
BLEND, BLEND_WITHOUT_VECTORS = 5, 3


class Search(NamedTuple):
    """The arguments of create_search that shape its retriever, not yet checked."""

    columns: object = None
    language: str | None = None
    words_column: object = None
    vector_column: object = None
    embedder: object = None
    reranker: object = None
    group_by: object = None
    failure_policy: object = "allow_fused_fallback"
    approximate: object = False
    rerank_depth: object = 20
    min_score: object = None
    description: object = None
    allowed_roles: object = None

    def settled(self, session: Session, table: Table) -> "Search":
        """With its language in full, which by default is the one that `init` used."""
        if self.language:
            return self._replace(language=words.full_name(session, self.language))
        made = words.made(session, table, str(self.words_column or words.DEFAULT_COLUMN))
        return self._replace(language=made and made.recipe.language)

    def for_table(
        self, session: Session, collection: str, table: Table, unmarked_model: str | None = None
    ) -> str:
        """`unmarked_model` is the model of any vectors that are in the column with no mark."""
        snapshot = table.columns.get(vectors.DEFAULT_COLUMN)  # In Django, that is often a tsvector.
        has_vectors = bool(
            snapshot and vectors.holds_vectors(datatypes.of_column(session, snapshot))
        )
        return self.definition(collection, has_vectors, unmarked_model)

    def definition(
        self, collection: str, has_default_vectors: bool, unmarked_model: str | None = None
    ) -> str:
        may_degrade = answers.allows_fallback(self.failure_policy)
        params: list[object] = [QUESTION]
        branches = [_given(kind="keyword", column=self.words_column, language=self.language)]
        if self.embedder or self.vector_column or has_default_vectors:
            if self.embedder is None:
                params.append(QUESTIONS_VECTOR)
            branches.append(
                _given(
                    kind="vector",
                    column=self.vector_column,
                    embedder=self.embedder,
                    model=unmarked_model,
                    param=QUESTIONS_VECTOR["name"] if self.embedder is None else None,
                    optional=may_degrade,
                    approximate=values.boolean(self.approximate, "approximate") or None,
                )
            )
        rerank = _given(
            reranker=self.reranker,
            max_candidates=values.integer(self.rerank_depth, "rerank_depth", 1, limits.CANDIDATES),
            blend=BLEND if len(branches) > 1 else BLEND_WITHOUT_VECTORS,
            failure_policy=self.failure_policy,
            min_score=None
            if self.min_score is None
            else values.number(self.min_score, "min_score"),
        )
        return values.dumps(
            _given(
                description=self.description,
                allowed_roles=self.allowed_roles,
                collection=collection,
                source=SOURCE,
                columns=self.columns,
                params=params,
                query_param=QUESTION["name"],
                branches=branches,
                group_by=self.group_by,
                rerank=None if self.reranker is None else rerank,
            )
        )


def behind(definition: dict[str, Any]) -> Search | None:
    """The search that gives just this definition, if there is one."""
    branches = {each.get("kind"): each for each in definition["branches"]}
    keyword, vector = branches.get("keyword", {}), branches.get("vector", {})
    rerank, usual = definition.get("rerank", {}), Search()
    policy = usual.failure_policy if vector.get("optional", True) else "require_reranker"
    search = Search(
        language=keyword.get("language"),
        words_column=keyword.get("column"),
        vector_column=vector.get("column"),
        embedder=vector.get("embedder"),
        approximate=vector.get("approximate", False),
        reranker=rerank.get("reranker"),
        failure_policy=rerank.get("failure_policy", policy),
        rerank_depth=rerank.get("max_candidates", usual.rerank_depth),
        min_score=rerank.get("min_score"),
        **{
            key: definition.get(key)
            for key in ("columns", "group_by", "description", "allowed_roles")
        },
    )
    again = search.definition(definition["collection"], bool(vector), vector.get("model"))
    return search if json.loads(again) == definition else None


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
