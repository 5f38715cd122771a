"""Whom a call is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..arguments import as_json


@dataclass(frozen=True)
class Identity:
    """What the table's policies go by. It holds for one call, and is never left on a connection.

    `role` is as for SET ROLE, `claims` become request.jwt.claims, and `settings` are any others,
    such as {"app.tenant": "acme"}. Whatever is left out stays as the connection has it.
    """

    role: str | None = None
    claims: Mapping[str, Any] | None = field(default=None, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.role is not None:
            role_name(self.role)
        if not all(isinstance(each, str) for each in self.settings.values()):
            # NULL would reset the setting, and so pass for no identity at all.
            raise TypeError("each of settings must be a string")

    @property
    def expects_row_security(self) -> bool:
        """Claims and settings are for policies to read. A role that escapes those would get every row."""
        return bool(self.claims or self.settings)

    def as_settings(self) -> dict[str, str]:
        own = {"request.jwt.claims": as_json(self.claims, "claims"), "role": self.role}
        return {**self.settings, **{name: text for name, text in own.items() if text is not None}}


def role_name(name: object) -> str:
    """A name that SET ROLE takes as it is. It reads "none" as the login role, and cuts a long one."""
    if not isinstance(name, str) or name in ("", "none") or len(name.encode()) > 63:
        raise ValueError("it names no role")
    return name
