"""Verifies a bearer token, and reads its roles and its tenant."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jwt

from ..arguments import as_json
from ..database.identity import role_name
from ..errors import InvalidArgument
from . import keys
from .http_errors import HttpError
from .keys import JwksError, KeySource

MIN_SECRET_CHARS = 32
# This allows for clock skew, as in PostgREST.
LEEWAY_SECONDS = 30
#: The claims by which issuers say what application a token is for.
AUDIENCE_CLAIMS = ("aud", "azp", "client_id")
PATH_SEGMENT = re.compile(r'"([^"]+)"|([^."]+)')
ONE_KEY = "Tokens need one key: set PGCONTEXT_JWT_SECRET, or give --jwks or --jwt-issuer."


class JwtSettingsError(Exception):
    pass


@dataclass(frozen=True)
class Principal:
    """The authenticated caller. With no roles, calls run as the login role."""

    roles: Sequence[str] = ()
    claims: dict[str, Any] | None = field(default=None, repr=False)
    tenant: str | None = field(default=None, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Verifier:
    #: Exactly one of `secret` and `keys` is set.
    secret: str | None = field(repr=False)
    keys: KeySource | None
    audiences: Sequence[str]
    issuer: str | None
    role_claim: str
    #: The URL of /mcp, which is the audience that an MCP host asks the issuer for.
    resource: str | None = None
    tenant_claim: str | None = None

    async def identify(self, token: str) -> Principal:
        try:
            claims = await self._verify(token)
            as_json(claims, "the token")
        except JwksError as error:
            raise HttpError(503, f"the JWKS does not load: {error}", "Try again later.") from None
        except jwt.ExpiredSignatureError:
            raise HttpError(401, "the token has expired", "Get a new one.") from None
        except jwt.InvalidAudienceError:
            raise _wrong_audience() from None
        except (jwt.InvalidIssuerError, jwt.MissingRequiredClaimError):
            message = "the token is not from this server's issuer, or not for it"
            hint = "Its iss and aud must match --jwt-issuer and --jwt-audience."
            raise HttpError(401, message, hint) from None
        except (jwt.PyJWTError, InvalidArgument, ValueError, RecursionError):
            raise HttpError(401, "the token is not valid") from None
        # An issuer's keys sign for all of its applications. A secret signs only for this one.
        if self.keys and not self.audiences and self._has_other_audience(claims):
            raise _wrong_audience()
        return Principal(self._roles(claims), claims, self._tenant(claims))

    def _has_other_audience(self, claims: dict[str, Any]) -> bool:
        named = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
        is_ours = self.resource is not None and self.resource in named
        return not is_ours and any(claims.get(each) for each in AUDIENCE_CLAIMS)

    async def _verify(self, token: str) -> dict[str, Any]:
        if self.keys is None:
            return self._decode(token, self.secret or "", "HS256")
        wanted = jwt.get_unverified_header(token).get("kid")
        for source in (self.keys.current, self.keys.refreshed):
            for key in await source():
                if wanted is None or key.key_id in (None, wanted):
                    try:  # The algorithm comes from the key, never from the token.
                        return self._decode(token, key, key.algorithm_name)
                    except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                        continue
        raise jwt.InvalidSignatureError

    def _decode(self, token: str, key: str | jwt.PyJWK, algorithm: str) -> dict[str, Any]:
        bare = self.issuer and self.issuer.rstrip("/")
        return jwt.decode(
            token,
            key,
            [algorithm],
            audience=[*self.audiences, *filter(None, [self.resource])] or None,
            issuer=[bare, f"{bare}/"] if bare else None,
            leeway=LEEWAY_SECONDS,
            # The issuer's clock may run ahead, and PostgREST takes a number as the subject.
            options={"verify_aud": bool(self.audiences), "verify_iat": False, "verify_sub": False},
        )

    def _roles(self, claims: dict[str, Any]) -> list[str]:
        found, roles = _claim(claims, self.role_claim), []
        for each in found if isinstance(found, list) else [found]:
            try:
                roles.append(role_name(each))
            except ValueError:
                continue  # The list may include roles that are not database roles.
        if not roles:
            hint = "--jwt-role-claim says where the server looks for it."
            raise HttpError(401, f"the token's claim {self.role_claim} names no role", hint)
        return list(dict.fromkeys(roles))

    def _tenant(self, claims: dict[str, Any]) -> str | None:
        """Return "" if the token names no single tenant, so that no default of the login role stands in."""
        if self.tenant_claim is None:
            return None
        found = _claim(claims, self.tenant_claim)
        return str(found) if type(found) in (str, int) else ""


def _claim(claims: dict[str, Any], path: str) -> Any:
    found: Any = claims.get(path)  # A claim's own name may have dots.
    if found is None:
        found = claims
        for quoted, plain in PATH_SEGMENT.findall(path):
            found = found.get(quoted or plain) if isinstance(found, dict) else None
    return found


async def verifier(
    secret: str | None,
    jwks: str | None,
    issuer: str | None,
    audiences: Sequence[str],
    role_claim: str,
) -> Verifier:
    """Build a Verifier. `jwks` is a file or a URL, and by default is discovered from the issuer."""
    if (secret and jwks) or not (secret or jwks or issuer):
        raise JwtSettingsError(ONE_KEY)
    if secret and not secret.lstrip().startswith("{"):
        if len(secret) < MIN_SECRET_CHARS or "-----BEGIN" in secret:
            raise JwtSettingsError(
                f"PGCONTEXT_JWT_SECRET must be a JWKS, or {MIN_SECRET_CHARS} or more random characters."
            )
        return Verifier(secret, None, audiences, issuer, role_claim)
    source: KeySource
    try:
        if secret:
            source = keys.StaticKeys(secret)
        elif jwks:
            source = keys.RemoteKeys(jwks) if "://" in jwks else keys.FileKeys(Path(jwks))
        else:
            published = await keys.discover(issuer or "")
            issuer, source = published["issuer"], keys.RemoteKeys(published["jwks_uri"])
        await source.current()
    except JwksError as error:
        raise JwtSettingsError(f"The JWKS does not load: {error}.") from None
    return Verifier(None, source, audiences, issuer, role_claim)


def _wrong_audience() -> HttpError:
    hint = "The server takes a token whose aud is one that --jwt-audience names."
    return HttpError(401, "the token was made for another application", hint)
