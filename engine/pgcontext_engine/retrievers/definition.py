"""Parsing a retriever's definition. It looks at nothing in the database.

The client package ships the same rules as a JSON Schema, and a test holds the two together.
"""

from .. import limits, values
from ..branches.base import Branch
from ..branches.keyword import KeywordBranch
from ..branches.parameters import Declarations, Parameter, checked_name
from ..branches.vector import VectorBranch
from ..errors import invalid
from ..ranking import ordering

DEFAULT_CANDIDATES = 50
BUILT_IN_BRANCHES = {"keyword": KeywordBranch, "vector": VectorBranch}
FUSIONS = ("rank", "score")
LIST_FIELDS = ("synonyms", "tags", "allowed_roles", "columns")
OPTIONAL_FIELDS = (
    "description",
    *LIST_FIELDS,
    "params",
    "query_param",
    "default_rows",
    "max_rows",
    "rerank",
    "fusion",
    "group_by",
)


class RerankSettings:
    def __init__(self, document: object) -> None:
        optional = (
            "enabled",
            "top_n",
            "max_candidates",
            "failure_policy",
            "timeout_millis",
            "min_score",
            "blend",
        )
        given = values.declaration(document, "rerank", ("reranker",), optional)
        self.reranker = values.name(given["reranker"], "rerank.reranker")
        self.enabled = values.boolean(given.get("enabled", True), "rerank.enabled")
        depth = given.get("max_candidates", DEFAULT_CANDIDATES)
        self.max_candidates = values.integer(depth, "rerank.max_candidates", 1, limits.CANDIDATES)
        self.top_n = None
        if "top_n" in given:
            self.top_n = values.integer(given["top_n"], "rerank.top_n", 1, self.max_candidates)
        self.failure_policy = given.get("failure_policy", "require_reranker")
        ordering.allows_fallback(self.failure_policy)
        self.timeout_millis = values.timeout(
            given.get("timeout_millis", limits.DEFAULT_WAIT_MILLIS)
        )
        self.min_score = (
            values.number(given["min_score"], "rerank.min_score") if "min_score" in given else None
        )
        #: With it, one passage is scored, and this much of the fused score is added to its logit.
        self.blend = values.weight(given["blend"], "rerank.blend") if "blend" in given else None


class Definition:
    def __init__(self, document: object) -> None:
        required = ("collection", "source", "branches")
        given = values.declaration(document, "definition", required, (*OPTIONAL_FIELDS, "settings"))
        values.string(given.get("description", ""), "description", limits.DESCRIPTION_BYTES)
        lists = {
            field: values.names(given[field], field, limits.LIST_ENTRIES)
            for field in LIST_FIELDS
            if field in given
        }
        self.allowed_roles = lists.get("allowed_roles")
        self.columns = lists.get("columns", [])
        self.collection = values.name(given["collection"], "collection")
        self.source = values.name(given["source"], "source")
        if "settings" in given:
            from . import settings  # Each new backend compiles what it imports.

            settings.check(given["settings"], "settings")

        declared = values.array(given.get("params", []), "params", limits.LIST_ENTRIES)
        parameters = [Parameter(each, f"params[{index}]") for index, each in enumerate(declared)]
        values.names([each.name for each in parameters], "params", limits.LIST_ENTRIES)
        self.parameters = {each.name: each for each in parameters}
        listed = enumerate(values.array(given["branches"], "branches", limits.BRANCHES))
        self.branches = [
            _branch(each, f"branches[{index}]", self.parameters) for index, each in listed
        ]
        if not values.names([each.name for each in self.branches], "branches", limits.BRANCHES):
            raise invalid("branches is empty", "Give at least one.")
        are_built_in = [each.is_built_in for each in self.branches]
        self.has_built_in_branch = any(are_built_in)
        default_fusion = "score" if all(are_built_in) else "rank"
        self.fusion = values.choice(given.get("fusion", default_fusion), "fusion", FUSIONS)
        self.group_by = values.name(given["group_by"], "group_by") if "group_by" in given else None

        self.rerank = RerankSettings(given["rerank"]) if "rerank" in given else None
        self.query_param = ""
        if self.rerank or self.has_built_in_branch or "query_param" in given:
            self.query_param = checked_name(given.get("query_param"), "query_param")
            if getattr(self.parameters.get(self.query_param), "type", None) != "STRING":
                raise invalid(
                    "query_param is not a STRING parameter", "Name the one with the question."
                )

        self.max_rows: int | None = None
        if "max_rows" in given:
            self.max_rows = values.integer(given["max_rows"], "max_rows", 1, limits.BRANCH_ROWS)
        self.default_rows: int | None = None
        if "default_rows" in given:
            highest = self.max_rows or limits.BRANCH_ROWS
            self.default_rows = values.integer(given["default_rows"], "default_rows", 1, highest)

    @property
    def named_columns(self) -> list[str]:
        searched = (each.column for each in self.branches)
        return [each for each in (*self.columns, self.group_by, *searched) if each]


def _branch(document: object, field: str, parameters: Declarations) -> Branch:
    if isinstance(document, dict) and "kind" in document:
        kind = values.choice(document["kind"], f"{field}.kind", list(BUILT_IN_BRANCHES))
        return BUILT_IN_BRANCHES[kind](document, field, parameters)
    from ..branches.sql import (
        SqlBranch,  # A search has none, and each new backend would compile it.
    )

    return SqlBranch(document, field, parameters)
