"""The vector branch: the rows nearest to the question, by cosine similarity."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from .. import limits, values
from ..errors import bad_state, invalid
from ..session import BindParameters
from ..sources.binding import Binding
from ..storage.choice import Storage
from ..storage.protocol import Vectors
from ..workers import admission, embedding
from ..workers.frames import WorkerFailure
from .base import Branch, BranchResult, Query
from .parameters import Declarations, vector_names
from .scan import Hit, Scan

# MATERIALIZED keeps the planner from using an approximate index, unless `select` is ordered for one.
NEAREST = """
    WITH docs AS MATERIALIZED ({select}),
    scores AS (SELECT * FROM docs WHERE score OPERATOR(pg_catalog.<>) 'NaN')
    SELECT top.*, any_missing, any_incompatible
    FROM (SELECT pg_catalog.bool_or(is_missing), pg_catalog.bool_or(is_incompatible) OR {any_other} FROM docs)
        flags (any_missing, any_incompatible)
    LEFT JOIN ({top}) top ON true ORDER BY {order}"""


class VectorBranch(Branch):
    def __init__(self, document: object, field: str, parameters: Declarations) -> None:
        optional = "column embedder param model approximate name weight optional"
        given = values.Fields(document, field, ["kind"], optional)
        super().__init__(given)
        #: The parameter with the question's vector, where there is no embedder.
        self.param = given.optional("param", values.non_blank)
        self.approximate = given.get("approximate", False, values.boolean)
        if bool(self.embedder) == bool(self.param):
            hint = "Say where the vector comes from."
            raise invalid(f"{field} needs one of embedder and param", hint)
        if self.param and self.param not in vector_names(parameters):
            raise invalid(f"{field}.param is not a VECTOR parameter", "Add it to params.")

    def run(self, scan: Scan, query: Query) -> BranchResult:
        model, vector = None, query.arguments.get(self.param or "")
        if self.embedder and query.question.strip():
            host = scan.reader.binding.host
            embedder = admission.get_model(host.definitions, "embedder", self.embedder)
            deadline = scan.reader.deadline_within(limits.QUESTION_EMBEDDING_SECONDS)
            answer = embedding.embed(host, embedder, "query", {0: query.question}, deadline)
            if isinstance(answer, WorkerFailure):
                if not (self.optional if query.may_degrade is None else query.may_degrade):
                    raise embedding.as_error(answer)
                return self._failed(embedding.as_error(answer), answer.reason)
            model, vector = answer.model, answer.vectors[0]
        if vector is None:
            return self._skipped(self.param or query.question_param)
        places = scan.storage.vectors(self.column, self.model, model)
        if (
            not places
        ):  # The index may be newer than this transaction, or be dropped for a migration.
            scan.reader.read([])  # A role that may not read the table cannot find its index.
            missing = scan.storage.no_index_error()
            scan.reader.binding.host.session.warn(str(missing), missing.hint)
            return BranchResult(self, [], "not_embedded")
        for vectors in places:
            if result := self._search(scan, vectors, vector, model):
                return result
        raise bad_state(
            f"{vectors.title} holds vectors of another model than the question's",
            "Run `pgcontext-rerank init` and `embed`, which keep each model's vectors apart. If your own "
            "program has filled a column again, drop the search and create it again.",
        )

    def check(self, binding: Binding, storage: Storage, parameters: Declarations) -> None:
        # A search that takes a vector without naming a column is a keyword search until it gets one.
        if not storage.vectors(self.column, self.model, self.embedder) and self.embedder:
            raise storage.no_index_error()
        if self.embedder:
            admission.get_model(binding.host.definitions, "embedder", self.embedder)

    def uses_vector(self, parameters: Declarations) -> bool:
        return True

    def _search(
        self, scan: Scan, vectors: Vectors, vector: list[float], model: str | None
    ) -> BranchResult | None:
        """Find the nearest rows, or return None if the stored vectors are another model's.

        `model` made the vector, and is None if the caller gave it.
        """
        norm, fits = math.hypot(*vector), vectors.dimensions in (None, len(vector))
        if not (model or (norm and fits)):
            raise invalid(
                f'argument "{self.param}" is all zeros, or not of the size of {vectors.title}',
                "Give the question's vector, from the model that filled that column.",
            )
        unit, is_filtered = [each / norm for each in vector], scan.reader.filter is not None
        is_approximate = fits and vectors.uses_ann_index(
            scan.reader.binding, len(unit), is_filtered=is_filtered, is_forced=self.approximate
        )
        nearest = partial(_nearest, scan, vectors, unit, model)
        # A wider index scan finds rows that a narrower one missed. So that pages agree, every page
        # starts with the same narrow scan, and deep pages continue with the same wide one.
        hits, summary = nearest(ann_depth=scan.fusion_depth if is_approximate else None)
        if summary["any_incompatible"]:
            return None
        if not is_approximate:
            reason = "not_embedded" if summary["any_missing"] else None
            return BranchResult(self, hits, reason, n_fused=scan.n_fused(hits))
        found, n_fused = {each.key for each in hits}, min(len(hits), scan.n_fused(hits))
        if scan.depth > scan.fusion_depth:
            deeper, _ = nearest(ann_depth=limits.BRANCH_ROWS)
            hits += [each for each in deeper if each.key not in found]
        return BranchResult(self, hits, "approximate", n_fused=n_fused)


def _nearest(
    scan: Scan, vectors: Vectors, unit: list[float], model: str | None, ann_depth: int | None
) -> tuple[list[Hit], Mapping[str, Any]]:
    """Return the hits, and a row of facts about all the entries. With no `ann_depth`, they are exact."""
    parameters, is_missing = BindParameters(), vectors.is_missing_sql
    entries = vectors.entries(scan.reader.binding, with_rows=scan.needs_rows)
    is_other_model = vectors.is_other_model_sql(parameters, model) if model else "false"
    is_other_size = vectors.is_other_size_sql(len(unit))
    ending, any_other = "", "false"
    if ann_depth:
        scan = scan._replace(depth=ann_depth)
        # Another model's vectors are far from the question, so the index scan does not meet them.
        if is_other_model != "false":
            every = scan.select(entries, parameters, "1")
            any_other = f"EXISTS ({every} AND NOT {is_missing} AND {is_other_model})"
        entries, ending = vectors.nearest(scan.reader.binding, parameters, unit, scan.limit)
    select = scan.select(
        entries,
        parameters,
        f"{is_missing} AS is_missing,"
        f" NOT {is_missing} AND ({is_other_size} OR {is_other_model} IS TRUE) AS is_incompatible,"
        f" CASE WHEN NOT {is_other_size} THEN {vectors.cosine_sql(parameters, unit)} END AS score",
    )
    top = scan.top(entries, "scores")
    sql = NEAREST.format(
        select=f"{select} {ending}", any_other=any_other, top=top, order=scan.order
    )
    hits, rows = scan.run(entries, sql, parameters, ["any_missing, any_incompatible"])
    return hits, rows[0]
