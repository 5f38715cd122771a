"""The database identity under which a call runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from pgcontext_engine.sources import citus, tenants

from ..arguments import as_json


@dataclass(frozen=True)
class Identity:
    """The role and settings that policies see. They apply to one call, not to the connection.

    `role` is as for SET ROLE, `claims` become request.jwt.claims, and `settings` are any others,
    such as {"app.user": "42"}. `tenant` is for a search that has a tenant column. Whatever is left
    out stays as the connection has it.
    """

    role: str | None = None
    claims: Mapping[str, Any] | None = field(default=None, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    tenant: str | int | UUID | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.role is not None:
            role_name(self.role)
        if isinstance(self.tenant, bool) or not isinstance(self.tenant, str | int | UUID | None):
            raise TypeError("tenant must be a string, an integer or a UUID")
        if not all(isinstance(each, str) for each in self.settings.values()):
            # NULL would reset the setting, and the call would run without it.
            raise TypeError("each of settings must be a string")

    def as_settings(self) -> dict[str, str]:
        extra = {
            "request.jwt.claims": as_json(self.claims, "claims"),
            tenants.SETTING: None if self.tenant is None else str(self.tenant),
            "role": self.role,
        }
        if self.settings:
            extra[citus.IDENTITY_SETTINGS] = ",".join(each for each in self.settings if "." in each)
        return {**self.settings, **{name: text for name, text in extra.items() if text is not None}}


def role_name(name: object) -> str:
    """Validate a role name. SET ROLE treats "none" as the login role, and truncates long names."""
    if not isinstance(name, str) or name in ("", "none") or len(name.encode()) > 63:
        raise ValueError("it names no role")
    return name
