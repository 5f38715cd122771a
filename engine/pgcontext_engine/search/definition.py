"""Reading a retriever's definition. It looks at nothing in the database.

The client package ships the same rules as a JSON Schema, and a test holds the two together.
"""

import re
from collections.abc import Sequence

from .. import limits, values
from ..errors import invalid
from ..ranking import answers
from . import fusion, templates
from .parameters import Parameter, checked_name

USER_PLACEHOLDERS = ("user.id", "user.roles")
# With an alias, as in ${filter:d}, it names the columns of that table.
FILTER_PLACEHOLDER = re.compile(r"filter(?::([A-Za-z_][A-Za-z0-9_]*))?")
DEFAULT_CANDIDATES = 50
KINDS = ("keyword", "vector")
FUSIONS = ("rank", "score")
OPTIONAL_FIELDS = (
    "description",
    "synonyms",
    "tags",
    "allowed_roles",
    "columns",
    "params",
    "query_param",
    "default_rows",
    "max_rows",
    "rerank",
    "fusion",
    "group_by",
)


class Branch:
    """What every kind of branch has."""

    def __init__(
        self, document: object, field: str, required: Sequence[str], optional: Sequence[str]
    ) -> None:
        shared = [each for each in ("name", "weight", "optional") if each not in required]
        given = values.declaration(document, field, required, (*optional, *shared))
        self._given, self._field = given, field
        self.name = values.name(given.get("name", given.get("kind")), f"{field}.name")
        self.weight = fusion.check_weight(given.get("weight", 1), f"{field}.weight")
        self.optional = self._switch("optional")

    def _name(self, key: str) -> str | None:
        if key not in self._given:
            return None
        return values.non_blank(self._given[key], f"{self._field}.{key}", limits.KIB)

    def _switch(self, key: str) -> bool:
        return values.boolean(self._given.get(key, False), f"{self._field}.{key}")


class SqlBranch(Branch):
    def __init__(self, document: object, field: str) -> None:
        super().__init__(document, field, ("name", "sql"), ())
        self.sql = values.non_blank(self._given["sql"], f"{field}.sql", limits.QUERY_BYTES)
        self.parts = templates.split(self.sql, f"{field}.sql")
        self.placeholders = self.parts[1::2]


class KeywordBranch(Branch):
    def __init__(self, document: object, field: str) -> None:
        super().__init__(document, field, ("kind",), ("column", "language"))
        self.column = self._name("column")
        self.language = self._name("language")


class VectorBranch(Branch):
    def __init__(self, document: object, field: str) -> None:
        optional = ("column", "embedder", "param", "model", "approximate")
        super().__init__(document, field, ("kind",), optional)
        self.column = self._name("column")
        self.embedder = self._name("embedder")
        #: The parameter with the question's vector, where there is no embedder.
        self.param = self._name("param")
        #: The model of those vectors in the column that are not marked with one.
        self.model = self._name("model")
        self.approximate = self._switch("approximate")
        if bool(self.embedder) == bool(self.param):
            raise invalid(
                f"{field} needs one of embedder and param", "Say where the vector comes from."
            )


def _branch(document: object, field: str) -> Branch:
    if not (isinstance(document, dict) and "kind" in document):
        return SqlBranch(document, field)
    is_keyword = values.choice(document["kind"], f"{field}.kind", KINDS) == "keyword"
    return KeywordBranch(document, field) if is_keyword else VectorBranch(document, field)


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
        self.max_candidates = values.integer(
            given.get("max_candidates", DEFAULT_CANDIDATES),
            "rerank.max_candidates",
            1,
            limits.CANDIDATES,
        )
        self.top_n = None
        if "top_n" in given:
            self.top_n = values.integer(given["top_n"], "rerank.top_n", 1, self.max_candidates)
        self.failure_policy = given.get("failure_policy", "require_reranker")
        answers.allows_fallback(self.failure_policy)
        self.timeout_millis = values.timeout(
            given.get("timeout_millis", limits.DEFAULT_WAIT_MILLIS)
        )
        self.min_score = (
            values.number(given["min_score"], "rerank.min_score") if "min_score" in given else None
        )
        #: With it, one passage is scored, and this much of the fused score is added to its logit.
        self.blend = (
            fusion.check_weight(given["blend"], "rerank.blend") if "blend" in given else None
        )


class Definition:
    def __init__(self, text: str | None) -> None:
        document = values.parse(text, "definition", limits.DEFINITION_JSON)
        required = ("collection", "source", "branches")
        given = values.declaration(document, "definition", required, OPTIONAL_FIELDS)
        values.string(given.get("description", ""), "description", limits.PROSE_BYTES)
        lists = {
            field: values.names(given[field], field, limits.LIST_ENTRIES)
            for field in ("synonyms", "tags", "allowed_roles", "columns")
            if field in given
        }
        self.allowed_roles = lists.get("allowed_roles")
        self.columns = lists.get("columns", [])
        self.collection = values.name(given["collection"], "collection")
        self.source = values.name(given["source"], "source")

        declared = values.array(given.get("params", []), "params", limits.LIST_ENTRIES)
        parameters = [Parameter(each, f"params[{index}]") for index, each in enumerate(declared)]
        values.names([each.name for each in parameters], "params", limits.LIST_ENTRIES)
        self.parameters = {each.name: each for each in parameters}
        self.vector_parameters = {each.name for each in parameters if each.type == "VECTOR"}
        listed = values.array(given["branches"], "branches", limits.BRANCHES)
        self.branches = [_branch(each, f"branches[{index}]") for index, each in enumerate(listed)]
        if not values.names([each.name for each in self.branches], "branches", limits.BRANCHES):
            raise invalid("branches is empty", "Give at least one.")
        for index, branch in enumerate(self.branches):
            if isinstance(branch, SqlBranch):
                self._check_placeholders(branch, f"branches[{index}].sql")
            elif isinstance(branch, VectorBranch) and branch.param not in (
                None,
                *self.vector_parameters,
            ):
                raise invalid(
                    f"branches[{index}].param is not a VECTOR parameter", "Add it to params."
                )
        self.built_in = [
            each for each in self.branches if isinstance(each, KeywordBranch | VectorBranch)
        ]
        usual_fusion = "score" if len(self.built_in) == len(self.branches) else "rank"
        self.fusion = values.choice(given.get("fusion", usual_fusion), "fusion", FUSIONS)
        self.group_by = values.name(given["group_by"], "group_by") if "group_by" in given else None

        self.rerank = RerankSettings(given["rerank"]) if "rerank" in given else None
        self.query_param = ""
        if self.rerank or self.built_in or "query_param" in given:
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
        searched = (each.column for each in self.built_in)
        return [each for each in (*self.columns, self.group_by, *searched) if each]

    def keep_only(self, branch_name: object) -> None:
        names = [each.name for each in self.branches]
        self.branches = [self.branches[names.index(values.choice(branch_name, "branch", names))]]

    def _check_placeholders(self, branch: SqlBranch, field: str) -> None:
        for name in branch.placeholders:
            parameter = self.parameters.get(name)
            if parameter is None:
                if name in USER_PLACEHOLDERS or FILTER_PLACEHOLDER.fullmatch(name):
                    continue
                raise invalid(
                    f"{field} uses ${{{name[:63]}}}, which is not declared", "Add it to params."
                )
            if parameter.type == "IDENT" and not (
                branch.optional or parameter.required or parameter.default
            ):
                raise invalid(
                    f"{field} needs the identifier ${{{name}}}",
                    "Make it required, or give it a default.",
                )
