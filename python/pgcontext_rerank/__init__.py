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
from .results import Contribution, RankedRow, Reranked
from .worker import Worker

__all__ = [
    "Cancelled",
    "Contribution",
    "InvalidArgument",
    "LimitExceeded",
    "NotFound",
    "NotReady",
    "PermissionDenied",
    "RankedRow",
    "RerankError",
    "Reranked",
    "UnknownColumn",
    "Worker",
    "WorkerError",
    "rerank",
    "rerank_async",
]
