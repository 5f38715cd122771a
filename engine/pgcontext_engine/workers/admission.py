"""Who may send what to a model: its roles, its ceilings, and the consents to let text out."""

from .. import values
from ..definitions import Definitions, Kind, Model
from ..errors import EngineError, denied, not_found, too_large


def get_model(definitions: Definitions, kind: Kind, name: object) -> Model:
    found = definitions.model(kind, values.name(name, kind))
    if found is None:
        raise not_found(
            f'{kind} "{name}" does not exist',
            f"The view pgcontext.{kind}s lists them; register_{kind}() adds one.",
        )
    return found


def require_allowed_role(model: Model) -> None:
    if model.caller_is_allowed is False:
        raise _role_not_allowed(model.kind, model.name)


def check_candidate_limit(candidates: int, ceiling: int, limited_by: str) -> None:
    if candidates > ceiling:
        raise too_large(
            f"{limited_by} takes at most {ceiling} candidates", "Lower the search's LIMIT."
        )


def require_egress(
    kind: Kind, name: str, *, source_allows: bool, role_is_allowed: bool | None
) -> None:
    """The two consents that text needs to reach an external model."""
    if not source_allows:
        raise denied(
            f'{kind} "{name}" is external, and this text may not be sent out',
            "To allow that, the table's owner can set allow_external.",
        )
    if not role_is_allowed:
        raise _role_not_allowed(kind, name)


def _role_not_allowed(kind: Kind, name: str) -> EngineError:
    return denied(
        f'this role may not use {kind} "{name}"',
        f"Register the {kind} with the role in allowed_roles. An external one has none by default.",
    )
