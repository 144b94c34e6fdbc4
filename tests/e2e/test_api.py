"""The gateway's frame: keys, errors, and the OpenAPI file."""

import re
import ssl

import httpx
import pytest
from harness import ROOT, Api, scaled

ROLES = {"READ": "viewer", "WRITE": "member", "ADMIN": "admin", "OPERATOR": "operator"}


def keyed_operations(api):
    return [
        (method, re.sub(r"{\w+}", "nothing", pattern), operation["x-role"])
        for method, pattern, operation in api.operations()
        if operation.get("x-role", "public") != "public"
    ]


def test_the_openapi_file_and_the_route_tables_agree(operator):
    row = re.compile(r'\{"([A-Z]+)",\s*"(/[^"]*)",\s*API_([A-Z]+),')
    served = {
        (method, path.replace("...", ""), ROLES.get(access, "public"))
        for source in ROOT.glob("api-gw/**/*.c")
        for method, path, access in row.findall(source.read_text())
    }
    described = {(m, path, op.get("x-role", "public")) for m, path, op in operator.operations()}
    assert served == described


def test_every_reference_in_the_openapi_file_resolves(operator):
    for reference in set(re.findall(r"'\$ref': '#/([^']+)'", repr(operator.document))):
        place = operator.document
        for part in reference.split("/"):
            assert part in place, reference
            place = place[part]


def test_every_route_refuses_a_missing_wrong_revoked_or_expired_key(team):
    revoked = team.new_key(role="admin")
    revoked.call("GET", "/teams")
    team.call("DELETE", f"/api-keys/{revoked.key_id}")
    clients = {
        "no API key": Api(team.cluster, "", team.document),
        "not valid": Api(team.cluster, "e2b_" + "0" * 40, team.document),
        "revoked": revoked,
        "expired": team.new_key(role="admin", expiresAt="2001-01-01T00:00:00Z"),
    }
    for cause, client in clients.items():
        for method, path, _ in keyed_operations(team):
            client.refused(401, cause, method, path)


def test_every_route_refuses_a_role_below_its_own(team):
    ranks = list(ROLES.values())
    for rank, role in enumerate(ranks[:-1]):
        client = team.new_key(role=role)
        for method, path, needed in keyed_operations(team):
            if ranks.index(needed) > rank:
                client.refused(403, "this needs", method, path)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"templateID": None}, 400, "templateID is required"),
        ({"templateID": "no-such-thing"}, 404, "no-such-thing"),
        ({"gpus": 1}, 400, "gpus is not supported"),
        ({"iam": {"tokens": {}}}, 400, "iam is not supported"),
        ({"network": {"teleport": True}}, 400, "network.teleport"),
        ({"network": {"httpsPorts": [49983]}}, 400, "httpsPorts"),
        ({"network": {"maskRequestHost": "a\r\nb: c"}}, 400, "maskRequestHost"),
        ({"network": {"exposeLocalhostPorts": False}}, 400, "exposeLocalhostPorts"),
        ({"timeout": "soon"}, 400, "timeout must be"),
        ({"timeout": 86401}, 400, "limit of 86400 seconds"),
        ({"envVars": {"A=B": "c"}}, 400, "A=B"),
        ({"envVars": {"A": "nul\0"}}, 400, "JSON"),
        ({"metadata": {"a": "x" * 70000}}, 400, "metadata has"),
        ({"metadata": {"a": "x" * (1 << 20)}}, 413, ""),
        ({"memoryMB": 1 << 20}, 400, "no node is large enough"),
        ({"autoPauseMemory": False}, 400, "needs autoPause"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_create_names_the_cause_and_makes_nothing(team, options, status, words):
    team.refused(status, words, "POST", "/v2/sandboxes", {"templateID": "base"} | options)
    assert team.call("GET", f"/teams/{team.team}")["usage"]["sandboxes"] == 0


def test_a_body_that_is_no_json_object_is_refused(team):
    for content in [b"{", b"[]", b"\xff\xfe", b"[" * 100000]:
        team.refused(400, "", "POST", "/sandboxes", content=content)


def test_a_bad_list_parameter_is_named(team):
    for query in ["limit=0", "state=dead", "order=up", "startedAfter=noon", "nextToken=x"]:
        team.refused(400, query.partition("=")[0], "GET", f"/v2/sandboxes?{query}")


def test_a_backend_that_no_node_has_is_refused_not_replaced(team, backend):
    other = "container" if backend == "microvm" else "microvm"
    team.refused(400, other, "POST", "/v2/sandboxes", {"templateID": "base", "backend": other})


def test_an_unknown_route_or_method_fails_at_once(cluster):
    reply = cluster.api("POST", "/v9/sandboxes")
    assert reply.status_code == 404 and "/v9/sandboxes" in reply.json()["message"]
    reply = cluster.api("PUT", "/v2/sandboxes")
    assert reply.status_code == 405 and set(reply.headers["Allow"].split(", ")) == {"GET", "POST"}


def test_status_routes(operator, backend):
    operator.call("GET", "/health")
    operator.call("GET", "/ready")
    assert [node["backend"] for node in operator.call("GET", "/nodes")] == [backend]


def test_the_api_is_served_over_tls_and_http2(cluster):
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    with httpx.Client(http2=True, verify=trust, trust_env=False, timeout=scaled(60)) as client:
        reply = client.get(
            f"https://localhost:{cluster.port + 2}/teams/default",
            headers={"Authorization": f"Bearer {cluster.key}"},
        )
    assert (reply.http_version, reply.json()["teamID"]) == ("HTTP/2", "default")


def test_a_request_id_follows_the_call_into_the_scheduler(team):
    reply = team.send("POST", "/v2/sandboxes", {"templateID": "base"})
    lines = team.cluster.log("scheduler").splitlines()
    assert any(reply.headers["X-Request-ID"] in x and reply.json()["sandboxID"] in x for x in lines)
