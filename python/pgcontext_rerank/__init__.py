"""Search and rerank text in PostgreSQL from Python, on your own connection."""

from .client import rerank, rerank_async, retrieve, retrieve_async
from .database.identity import Identity
from .errors import (
    Cancelled,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    NotReady,
    PermissionDenied,
    RerankError,
    UnknownColumn,
    WorkerError,
)
from .results import (
    BranchReport,
    Contribution,
    Excerpt,
    Hits,
    RankedRow,
    Reranked,
    RerankReport,
    Retrieved,
    RetrievedRow,
)
from .search import Search
from .worker import Worker

__all__ = [
    "BranchReport",
    "Cancelled",
    "Contribution",
    "Excerpt",
    "Hits",
    "Identity",
    "InvalidArgument",
    "LimitExceeded",
    "NotFound",
    "NotReady",
    "PermissionDenied",
    "RankedRow",
    "RerankError",
    "RerankReport",
    "Reranked",
    "Retrieved",
    "RetrievedRow",
    "Search",
    "UnknownColumn",
    "Worker",
    "WorkerError",
    "rerank",
    "rerank_async",
    "retrieve",
    "retrieve_async",
]
