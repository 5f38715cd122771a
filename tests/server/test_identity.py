"""Tokens as real issuers shape them, their keys, and the roles that they name."""

import asyncio
import json
import time

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client

from pgcontext_rerank.server import keys, tokens
from pgcontext_rerank.server.http_errors import HttpError
from support.issuer import issuing
from support.retrievers import define, found
from support.sql import QUERY, SENTINEL
from support.tokens import SECRET, bearer, token
from support.worker import wait_until

pytestmark = pytest.mark.slow
NORTH = {"role": "north"}
KEYCLOAKS_OWN = ["default-roles-shop", "offline_access", "uma_authorization"]
# The path of its URL, its algorithm, its claims, and the server's options.
ISSUERS = {
    "Supabase": (
        "/auth/v1",
        "ES256",
        {"aud": "authenticated", "role": "north"},
        ["authenticated", "role"],
    ),
    "Auth0": (
        "/",
        "RS256",
        {
            "aud": ["https://search", "https://shop/userinfo"],
            "azp": "web",
            "https://shop.example/roles": ["north"],
        },
        ["https://search", "https://shop.example/roles"],
    ),
    "Keycloak": (
        "/realms/shop",
        "RS256",
        {
            "aud": ["search", "account"],
            "azp": "web",
            "realm_access": {"roles": [*KEYCLOAKS_OWN, "north"]},
        },
        ["search", "realm_access.roles"],
    ),
}


@pytest.fixture(autouse=True)
def retriever(admin):
    define(admin, rerank=None)


def invoke(front, given, **headers):
    headers["Authorization"] = f"Bearer {given}"
    url = f"{front.url}/api/v1/retrievers/help/invoke"
    return httpx.post(
        url, json={"args": {"q": QUERY}}, headers=headers, trust_env=False, timeout=60
    )


@pytest.mark.parametrize("name", ISSUERS)
def test_an_issuers_tokens_and_a_new_key(start, name):
    path, algorithm, claims, (audience, claim) = ISSUERS[name]
    with issuing(path) as issuer:
        issuer.add_key("first", algorithm)
        options = "--jwt-audience", audience, "--jwt-role-claim", claim
        front = start("--jwt-issuer", issuer.url.rstrip("/"), *options, secret="")
        for given in (
            issuer.token(claims | {"nbf": time.time() + 2}),
            issuer.token(claims, has_kid=False),
        ):
            assert found(invoke(front, given).json()) == ["3", "2"]
        for other in (
            {"aud": "elsewhere"},
            {"aud": None},
            {"iss": "https://other"},
            {"exp": time.time() - 40},
        ):
            assert invoke(front, issuer.token(claims | other)).status_code == 401
        issuer.add_key("second", algorithm)
        withdrawn = issuer.token(claims)
        del issuer.keys["first"]
        wait_until(lambda: invoke(front, issuer.token(claims, "second")).status_code == 200)
        assert invoke(front, withdrawn).status_code == 401


def test_a_list_of_roles_never_picks_one_by_chance(start):
    front = start("--jwt-role-claim", '.access."my.app".roles')

    def outcome(*roles, **headers):
        answer = invoke(front, token(None, access={"my.app": {"roles": roles}}), **headers)
        return found(answer.json()) if answer.is_success else answer.status_code

    assert outcome("admin", "postgres", "x" * 99, "south") == ["4"]
    assert (outcome("north", "south"), outcome("admin", "postgres"), outcome()) == (403, 403, 401)
    assert outcome("north", "south", **{"X-Role": "south"}) == ["4"]
    assert outcome("north", **{"X-Role": "south"}) == 403


def test_a_key_file_is_read_again_and_other_applications_are_refused(start, tmp_path):
    with issuing() as issuer:
        path = tmp_path / "keys.json"
        path.write_text(json.dumps(issuer.jwks()), encoding="utf-8-sig")
        front = start("--jwks", path, secret="")
        assert invoke(front, issuer.token(NORTH)).status_code == 200
        for claim in ("aud", "azp", "client_id"):
            refusal = invoke(front, issuer.token(NORTH | {claim: "another"}))
            assert refusal.status_code == 401 and "--jwt-audience" in refusal.json()["hint"]
        for forged in (token("north"), token("north", None, "none")):
            assert invoke(front, forged).status_code == 401
        for content, status in (('{"keys": []}', 401), ("{", 503)):
            path.write_text(content)
            assert invoke(front, issuer.token(NORTH)).status_code == status
        assert httpx.get(f"{front.url}/readyz", trust_env=False).status_code == 503


def test_keys_given_in_the_secrets_place():
    with issuing() as issuer:
        verifier = asyncio.run(tokens.verifier(json.dumps(issuer.jwks()), None, None, [], "role"))
        assert asyncio.run(verifier.identify(issuer.token(NORTH))).roles == ["north"]
        with pytest.raises(HttpError):
            asyncio.run(verifier.identify(token("north", json.dumps(issuer.jwks())[1:])))


@pytest.mark.parametrize("state", ["down", "stalled"])
def test_known_keys_outlast_the_issuer_for_a_bounded_time(state, monkeypatch, capfd):
    async def trial(issuer):
        verifier = await tokens.verifier(None, f"{issuer.url}/keys", None, [], "role")
        issuer.state = state
        monkeypatch.setattr(keys, "REFRESH_SECONDS", 0)
        monkeypatch.setattr(keys, "COOLDOWN_SECONDS", 0)
        identifying = verifier.identify(issuer.token(NORTH))
        with pytest.raises(StopIteration):  # It ends without ever waiting.
            identifying.send(None)
        monkeypatch.setattr(keys, "STALE_SECONDS", 0)
        with pytest.raises(HttpError, match="JWKS") as caught:
            await verifier.identify(issuer.token(NORTH))
        assert caught.value.status == 503 and "jwks_failed" in capfd.readouterr().err
        issuer.state = "up"
        monkeypatch.setattr(keys, "STALE_SECONDS", 1)
        await asyncio.sleep(1)
        assert (await verifier.identify(issuer.token(NORTH))).roles == ["north"]

    monkeypatch.setattr(keys, "FETCH_SECONDS", 1)
    with issuing() as issuer:
        asyncio.run(trial(issuer))


def test_made_up_keys_do_not_flood_the_issuer(monkeypatch):
    async def trial(issuer):
        verifier = await tokens.verifier(None, f"{issuer.url}/keys", None, [], "role")
        issuer.add_key("unpublished")
        forged = issuer.token(NORTH, "unpublished")
        for _ in range(20):
            with pytest.raises(HttpError):
                await verifier.identify(forged)

    monkeypatch.setattr(keys, "COOLDOWN_SECONDS", 600)
    with issuing() as issuer:
        asyncio.run(trial(issuer))
        assert issuer.fetches == 1


def test_what_it_will_not_start_with(start, cluster, database, new_role, tmp_path):
    for arguments, options, advice in (
        ([], {"secret": ""}, "PGCONTEXT_JWT_SECRET"),
        ([], {"secret": "too short"}, "32 or more"),
        (["--jwks", tmp_path / "absent"], {"secret": ""}, "No such file"),
        ([], {"dsn": cluster.dsn(database)}, "CREATE ROLE front"),
        (
            [],
            {"dsn": cluster.dsn(database, new_role("NOINHERIT IN ROLE postgres"))},
            "CREATE ROLE front",
        ),
    ):
        with pytest.raises(RuntimeError, match=advice):
            start(*arguments, **options)
    with pytest.raises(tokens.JwtSettingsError, match="https"):
        asyncio.run(tokens.verifier(None, "ftp://localhost/keys", None, [], "role"))


def test_a_foreign_origin_may_not_call_mcp(start):
    front = start(
        "--public-url", "https://Search.example/", "--allow-origin", "https://App.example:443/"
    )
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}

    def status(origin, **headers):
        headers |= {"Origin": origin, "Accept": "application/json, text/event-stream"}
        return httpx.post(
            f"{front.url}/mcp", json=ping, headers=headers, trust_env=False
        ).status_code

    origins = (
        "https://search.example",
        "https://app.example",
        front.url,
        f"https://{SENTINEL}.example",
        "null",
    )
    assert [status(each, **bearer("north")) for each in origins] == [200, 200, 200, 403, 403]
    assert status(origins[3]) == 403
    assert status("https://localhost", **bearer("north")) == 200
    for origin, is_allowed in (("https://app.example", True), (origins[3], False)):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        preflight = httpx.options(f"{front.url}/mcp", headers=asking, trust_env=False)
        assert (preflight.headers.get("Access-Control-Allow-Origin") == origin) == is_allowed
    assert (
        httpx.get(f"{front.url}/.well-known/oauth-protected-resource", trust_env=False).status_code
        == 404
    )


def test_a_host_that_uses_oauth_finds_its_way_in(start):
    class Forgetful:
        async def get_tokens(self, *_):
            return None

        get_client_info = set_client_info = set_tokens = get_tokens

    async def connect(url, issuer):
        auth = ClientCredentialsOAuthProvider(url, Forgetful(), "agent", SECRET, issuer=issuer)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as agent,
        ):
            return await agent.call_tool("invoke_retriever", {"name": "help", "args": {"q": QUERY}})

    with issuing() as issuer:
        front = start("--jwt-issuer", issuer.url, secret="")
        assert found(asyncio.run(connect(f"{front.url}/mcp", issuer.url)).structured_content) == [
            "3",
            "2",
        ]
        for path in ("", "/mcp"):
            published = httpx.get(
                f"{front.url}/.well-known/oauth-protected-resource{path}", trust_env=False
            ).json()
            assert (published["resource"], published["authorization_servers"]) == (
                f"{front.url}/mcp",
                [issuer.url],
            )


def test_an_issuer_alone_asks_for_no_audience(start):
    front = start("--jwt-issuer", "https://issuer.example")
    for claims in ({}, {"aud": "authenticated"}):
        headers = bearer("north", iss="https://issuer.example", **claims)
        assert httpx.get(
            f"{front.url}/api/v1/retrievers", headers=headers, trust_env=False
        ).is_success


def test_keycloaks_default_token_works_and_any_other_names_the_step(start):
    with issuing("/realms/shop") as issuer:
        front = start("--jwt-issuer", issuer.url, "--jwt-audience", "search", secret="")

        def answer(**claims):
            return invoke(front, issuer.token(NORTH | claims))

        assert found(answer(aud="account", azp="search").json()) == ["3", "2"]
        assert answer(aud="account", azp="another").status_code == 401
        for claims in ({"aud": ["account", "billing"]}, {"aud": "billing"}, {}):
            refusal = answer(azp="search", **claims)
            assert refusal.status_code == 401 and "Audience mapper" in refusal.json()["hint"]


def test_an_issuer_that_signs_with_a_secret_is_named_as_the_cause(start):
    with issuing("/auth/v1") as issuer:
        issuer.keys.clear()
        front = start("--jwt-issuer", issuer.url, "--jwt-audience", "authenticated", secret="")
        given = token("north", iss=issuer.url, aud="authenticated")
        probe, refusal = httpx.get(f"{front.url}/readyz", trust_env=False), invoke(front, given)
        assert (probe.status_code, refusal.status_code) == (503, 401)
        for each in (probe.json(), refusal.json()):
            assert "has no key" in each["message"] and "PGCONTEXT_JWT_SECRET" in each["hint"]
        issuer.add_key("standby")
        wait_until(lambda: httpx.get(f"{front.url}/readyz", trust_env=False).is_success)
        assert "PGCONTEXT_JWT_SECRET" in invoke(front, given).json()["hint"]


def test_a_role_that_is_not_granted_is_named(start, new_role):
    refusal = invoke(start(), token(role := new_role()))
    assert refusal.status_code == 403 and f'GRANT "{role}" TO' in refusal.json()["hint"]
