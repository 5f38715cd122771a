"""Parsing a retriever's definition. It looks at nothing in the database.

The client package ships the same rules as a JSON Schema, and a test holds the two together.
"""

from .. import limits, values
from ..branches.base import Branch
from ..branches.keyword import KeywordBranch
from ..branches.parameters import Declarations, Parameter, checked_name
from ..branches.relevance import Relevance
from ..branches.vector import VectorBranch
from ..errors import invalid
from ..ranking.ordering import POLICIES

DEFAULT_CANDIDATES = 50
# A search adds this much of the fused score, which is from 0 to 1, to the reranker's logit.
BLEND, BLEND_WITHOUT_VECTORS = 5, 3
BUILT_IN_BRANCHES = {"keyword": KeywordBranch, "vector": VectorBranch}
OPTIONAL_FIELDS = (
    "description synonyms tags allowed_roles columns params query_param default_rows max_rows "
    "rerank fusion group_by settings"
)
FURTHER_SETTINGS = {"index_table", "passages_per_row", "passage_chars", *Relevance._fields}
#: A search with no reranker keeps these under `settings` too, for when it gets one.
RERANK_SETTINGS = {"rerank_depth", "min_score", "failure_policy"}


class RerankSettings:
    def __init__(self, document: object, field: str) -> None:
        optional = "enabled top_n max_candidates failure_policy timeout_millis min_score blend"
        given = values.Fields(document, field, ["reranker"], optional)
        self.reranker = given.get("reranker", None, values.name)
        self.enabled = given.get("enabled", True, values.boolean)
        depth = given.optional("max_candidates", values.integer, 1, limits.CANDIDATES)
        self.max_candidates = depth or DEFAULT_CANDIDATES
        self.top_n = given.optional("top_n", values.integer, 1, self.max_candidates)
        policy, timeout = "require_reranker", limits.DEFAULT_WAIT_MILLIS
        self.failure_policy = given.get("failure_policy", policy, values.choice, POLICIES)
        self.timeout_millis = given.get("timeout_millis", timeout, values.timeout)
        self.min_score = given.optional("min_score", values.number)
        #: With it, one passage is scored, and this much of the fused score is added to its logit.
        self.blend = given.optional("blend", values.weight)


class Definition:
    def __init__(self, document: object) -> None:
        required = "collection", "source", "branches"
        given = values.Fields(document, "definition", required, OPTIONAL_FIELDS)
        given.optional("description", values.description)
        given.optional("synonyms", values.names)
        given.optional("tags", values.names)
        self.allowed_roles = given.optional("allowed_roles", values.names)
        self.columns = given.get("columns", [], values.names)
        self.collection = given.get("collection", None, values.name)
        self.source = given.get("source", None, values.name)
        more = {}
        if "settings" in given.fields:
            from . import settings  # Each new backend compiles what it imports.

            more = given.get("settings", None, settings.check)
        self.index_table: str | None = more.get("index_table")
        self.passages_per_row: int = more.get("passages_per_row", 1)
        self.passage_chars: int | None = more.get("passage_chars")
        self.relevance = Relevance(
            **{name: more[name] for name in Relevance._fields if name in more}
        )

        declared = given.get("params", [], values.array, limits.LIST_ENTRIES)
        parameters = [Parameter(each, f"params[{index}]") for index, each in enumerate(declared)]
        values.names([each.name for each in parameters], "params")
        self.parameters = {each.name: each for each in parameters}
        listed = enumerate(given.get("branches", None, values.array, limits.BRANCHES))
        self.branches = [_branch(each, f"branches[{n}]", self.parameters) for n, each in listed]
        if not values.names([each.name for each in self.branches], "branches"):
            raise invalid("branches is empty", "Give at least one.")
        self.has_built_in_branch = any(each.is_built_in for each in self.branches)
        fusion = "score" if all(each.is_built_in for each in self.branches) else "rank"
        self.fusion = given.get("fusion", fusion, values.choice, ("rank", "score"))
        self.group_by = given.optional("group_by", values.name)

        self.rerank = given.optional("rerank", RerankSettings)
        has_vectors = any(isinstance(each, VectorBranch) for each in self.branches)
        usable = (
            FURTHER_SETTINGS
            | (set() if self.rerank else RERANK_SETTINGS)
            | (set() if has_vectors else {"approximate"})
        )
        for misplaced in more.keys() - usable:
            hint = (
                "It would have no effect there. Use the definition's own field, or alter_search()."
            )
            raise invalid(f"settings.{misplaced} is not a setting that this definition holds", hint)
        self.query_param = ""
        if self.rerank or self.has_built_in_branch or "query_param" in given.fields:
            self.query_param = given.get("query_param", None, checked_name)
            if getattr(self.parameters.get(self.query_param), "type", None) != "STRING":
                hint = "Name the one with the question."
                raise invalid("query_param is not a STRING parameter", hint)
        self.max_rows = given.optional("max_rows", values.integer, 1, limits.BRANCH_ROWS)
        highest = self.max_rows or limits.BRANCH_ROWS
        self.default_rows = given.optional("default_rows", values.integer, 1, highest)

    @property
    def named_columns(self) -> list[str]:
        searched = (each.column for each in self.branches)
        return [
            each
            for each in (*self.columns, self.group_by, self.relevance.recency_column, *searched)
            if each
        ]

    def drop_unused_vectors(self) -> None:
        """Remove a search's vector branch, unless its settings name an embedder or a vector column."""
        others = [(each.name, each.column, each.embedder) for each in self.branches[1:]]
        if others == [("vector", None, None)] and self.branches[1].is_built_in:
            del self.branches[1]
            if self.rerank and self.rerank.blend == BLEND:
                self.rerank.blend = BLEND_WITHOUT_VECTORS


def _branch(document: object, field: str, parameters: Declarations) -> Branch:
    if isinstance(document, dict) and "kind" in document:
        kind = values.choice(document["kind"], f"{field}.kind", list(BUILT_IN_BRANCHES))
        return BUILT_IN_BRANCHES[kind](document, field, parameters)
    from ..branches.sql import SqlBranch  # Each new backend compiles what it imports.

    return SqlBranch(document, field, parameters)
