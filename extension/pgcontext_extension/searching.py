"""The SQL functions that run retrievers, and fuse rankings."""

from typing import Any

from pgcontext_engine import values
from pgcontext_engine.host import Host
from pgcontext_engine.search import fusion
from pgcontext_engine.search import retrieve as engine

from . import roles


def retrieve(host: Host, *arguments: Any) -> str:
    roles.require_execute(host, "retrieve")
    return engine.retrieve(host, engine.Request(*arguments)).as_json()


def fuse(host: Host, rankings_json: str | None, weights_json: str | None, k: int | None) -> str:
    roles.require_execute(host, "fuse")
    return values.dumps(
        [
            {
                "occurrence_id": each.occurrence_id,
                "source_key": each.key[0],
                "fused_rank": each.fused_rank,
                "fused_score": each.fused_score,
                "contributions": [part._asdict() for part in each.contributions],
            }
            for each in fusion.fuse_json(rankings_json, weights_json, k)
        ]
    )


def fuse_keys(host: Host, *arguments: Any) -> list[int]:
    roles.require_execute(host, "fuse_keys")
    return fusion.fuse_positions(*arguments)
