"""Rerank PostgreSQL search results from Python, on your own psycopg connection."""

from .client import rerank, rerank_async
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
    RankedRow,
    Reranked,
    RerankReport,
    Retrieved,
    RetrievedRow,
)
from .retrievers import retrieve, retrieve_async
from .worker import Worker

__all__ = [
    "BranchReport",
    "Cancelled",
    "Contribution",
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
    "UnknownColumn",
    "Worker",
    "WorkerError",
    "rerank",
    "rerank_async",
    "retrieve",
    "retrieve_async",
]
