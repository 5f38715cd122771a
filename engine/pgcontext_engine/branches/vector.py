"""The vector branch: the rows nearest to the question, by cosine similarity."""

import math
from functools import partial

from .. import limits, values
from ..errors import bad_state, invalid
from ..session import BindParameters
from ..sources.binding import Binding
from ..storage.columns import storage_of
from ..storage.protocol import Storage, Vectors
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
    LEFT JOIN ({top}) top ON true ORDER BY score DESC, {keys}"""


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
        return self._search(scan, vector, model)

    def check(self, binding: Binding, parameters: Declarations) -> None:
        self._vectors(storage_of(binding))
        if self.embedder:
            admission.get_model(binding.host.definitions, "embedder", self.embedder)

    def uses_vector(self, parameters: Declarations) -> bool:
        return True

    def _vectors(self, storage: Storage) -> Vectors:
        return storage.vectors(self.column, self.model, has_embedder=bool(self.embedder))

    def _search(self, scan: Scan, vector: list[float], model: str | None) -> BranchResult:
        """Find the nearest rows. `model` made the vector, and is None if the caller gave it."""
        vectors, norm = self._vectors(scan.storage), math.hypot(*vector)
        fits = vectors.dimensions in (None, len(vector))
        if not (model or (norm and fits)):
            raise invalid(
                f'argument "{self.param}" is all zeros, or not of the size of column "{vectors.name}"',
                "Give the question's vector, from the model that filled that column.",
            )
        unit, is_filtered = [each / norm for each in vector], scan.reader.filter is not None
        nearest = partial(_nearest, scan, vectors, unit, model)
        if not (fits and vectors.uses_index(is_filtered=is_filtered, is_forced=self.approximate)):
            hits, any_missing = nearest(index_depth=None)
            reason = "not_embedded" if any_missing else None
            return BranchResult(self, hits, reason, n_fused=scan.n_fused(hits))
        # A wider index scan finds rows that a narrower one missed. So that pages agree, every page
        # starts with the same narrow scan, and deep pages continue with the same wide one.
        hits, _ = nearest(index_depth=scan.fusion_depth)
        found, n_fused = {each.key for each in hits}, min(len(hits), scan.n_fused(hits))
        if scan.depth > scan.fusion_depth:
            deeper, _ = nearest(index_depth=limits.BRANCH_ROWS)
            hits += [each for each in deeper if each.key not in found]
        return BranchResult(self, hits, "approximate", n_fused=n_fused)


def _nearest(
    scan: Scan, vectors: Vectors, unit: list[float], model: str | None, index_depth: int | None
) -> tuple[list[Hit], bool]:
    """Return the hits, and whether any row has no vector. With no `index_depth`, they are exact."""
    parameters, is_missing = BindParameters(), vectors.is_missing_sql
    is_other_model = vectors.is_other_model_sql(parameters, model) if model else "false"
    is_other_size = vectors.is_other_size_sql(len(unit))
    select = scan.select(
        parameters,
        f"{is_missing} AS is_missing,"
        f" NOT {is_missing} AND ({is_other_size} OR {is_other_model} IS TRUE) AS is_incompatible,"
        f" CASE WHEN NOT {is_other_size} THEN {vectors.cosine_sql(parameters, unit)} END AS score",
    )
    settings, any_other = {}, "false"
    if index_depth:
        scan = scan._replace(depth=index_depth)
        select += f" ORDER BY {vectors.distance_sql(parameters, unit)} LIMIT {scan.limit}"
        settings = vectors.index_settings(scan.limit)
        # Another model's vectors are far from the question, so the index scan does not meet them.
        any_other = (
            f"EXISTS ({scan.select(parameters, '1')} AND NOT {is_missing} AND {is_other_model})"
        )
    sql = NEAREST.format(select=select, any_other=any_other, top=scan.top("scores"), keys=scan.keys)
    hits, (row, *_) = scan.run(sql, parameters, ["any_missing", "any_incompatible"], settings)
    if row["any_incompatible"]:
        raise bad_state(
            f'column "{vectors.name}" holds vectors of another model than the question\'s',
            "Fill it again with `pgcontext-rerank embed`. If your own program has done that, "
            "drop the search and create it again.",
        )
    return hits, row["any_missing"]
