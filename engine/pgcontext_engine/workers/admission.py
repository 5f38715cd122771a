"""Who may send what to a model: its roles, its ceilings, and the consents to let text out."""

from .. import values
from ..definitions import Definitions, Reranker
from ..errors import Refusal, denied, not_found, too_large


def reranker(definitions: Definitions, name: object) -> Reranker:
    found = definitions.reranker(values.name(name, "reranker"))
    if found is None:
        raise not_found(
            f'reranker "{name}" does not exist',
            "The view pgcontext.rerankers lists them; register_reranker() adds one.",
        )
    return found


def require_listed(model: Reranker) -> None:
    if model.caller_is_listed is False:
        raise _not_listed(model.name)


def require_at_most(candidates: int, ceiling: int, whose: str) -> None:
    if candidates > ceiling:
        raise too_large(f"{whose} takes at most {ceiling} candidates", "Lower the search's LIMIT.")


def require_egress(name: str, *, source_allows: bool, role_is_listed: bool | None) -> None:
    """The two consents that text needs to reach an external model."""
    if not source_allows:
        raise denied(
            f'reranker "{name}" is external, and the source does not allow that',
            "The table's owner can register the source with allow_external => true.",
        )
    if not role_is_listed:
        raise _not_listed(name)


def _not_listed(name: str) -> Refusal:
    return denied(
        f'this role may not use reranker "{name}"',
        "Register the reranker with the role in allowed_roles. An external one has none by default.",
    )
