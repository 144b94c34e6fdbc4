"""Every route of the OpenAPI file, with another team's key, a revoked key and none."""

import copy
import re

import pytest
from e2b import Sandbox
from harness import scaled
from harness.belongings import Belongings
from harness.operations import SECRET, Operation, Unfillable

# Replies that change with nobody's doing.
MOVING = re.compile(r"metrics|logs?$|usage|audit")
# Lists of what no team owns.
COMMON = {"GET /default-templates"}


def text_in(owner, reference):
    return reference.form.format(team=owner.api.team, **owner.of(reference.kind))


def send(cluster, key, request, text_of, **options):
    path, query, body = request.fill(text_of)
    return cluster.api(request.method, path, key=key, params=query, json=body, **options)


class Trial:
    def __init__(self, operator):
        self.cluster = operator.cluster
        self.victim, self.stranger = (Belongings(operator.new_team()) for _ in range(2))
        self.revoked = self.victim.api.new_key(role="admin")
        self.revoked.call("GET", "/teams")
        self.victim.api.call("DELETE", f"/api-keys/{self.revoked.key_id}")
        self.operations = [Operation(operator.document, m, p) for m, p, _ in operator.operations()]
        self.faults = []

    def expect(self, holds, what, request, reply):
        if not holds:
            self.faults.append(f"{what}: {request}: {reply.status_code} {reply.text[:200]}")

    def theirs(self, reference):
        return text_in(self.victim, reference)

    def as_owner(self, operation, request):
        headers = {}
        if {"VolumeToken": []} in operation.source.get("security", []):
            headers = {"Authorization": f"Bearer {self.victim.of('volume')['token']}"}
        return send(self.cluster, self.victim.api.key, request, self.theirs, headers=headers)

    def state_of_victim(self):
        state = {}
        for operation in self.operations:
            if operation.method == "GET" and operation.role != "operator":
                request = operation.requests()[0]
                if "path" in request.values["query"]:
                    request = request.having("query", {"path": "/file"})
                if not MOVING.search(operation.pattern):
                    reply = self.as_owner(operation, request)
                    state[operation.name] = re.sub(r'"atime":\s*"[^"]*"', "", reply.text)
        return state

    def expect_no_leak(self, request, reply):
        asked = str(request.fill(self.theirs)) if reply.is_error else ""
        leaked = [text for text in self.victim.texts() if text in reply.text and text not in asked]
        self.expect(not leaked, f"shows {leaked}", request, reply)

    def try_without_a_valid_key(self, request):
        for key in ["", self.revoked.key]:
            reply = send(self.cluster, key, request, self.theirs)
            self.expect(reply.status_code == 401, "takes a bad key", request, reply)

    def try_public(self, request):
        """What stands in for a key, if anything, is missing or the stranger's."""
        bearer = {"Authorization": f"Bearer {self.stranger.of('volume')['token']}"}
        for key, headers in [("", {}), (self.revoked.key, {}), (self.stranger.api.key, bearer)]:
            reply = send(self.cluster, key, request, self.theirs, headers=headers)
            self.expect_no_leak(request, reply)
            if request.references() or request.method != "GET":
                self.expect(reply.is_client_error, "is open to all", request, reply)

    def try_as_stranger(self, request):
        """With all of the victim's objects, and with each alone among the stranger's own."""
        references = request.references()
        for chosen in [references, *([one] for one in references if len(references) > 1)]:

            def mixed(reference, chosen=chosen):
                return text_in(self.victim if reference in chosen else self.stranger, reference)

            reply = send(self.cluster, self.stranger.api.key, request, mixed)
            self.expect_no_leak(request, reply)
            filters = request.method == "GET" and not request.values["path"]
            if not references or filters and all(one.kind != "team" for one in chosen):
                self.expect(reply.is_success, "fails", request, reply)
            elif chosen == [SECRET]:
                # It is a name within a text, and names are each team's own.
                self.expect("not found" in reply.text, "finds a secret", request, reply)
            else:
                self.expect(reply.status_code == 404, f"finds {chosen}", request, reply)

    def try_as_owner(self, operation, request):
        """A 404 for the stranger means nothing if the owner gets one too."""
        reply = self.as_owner(operation, request)
        self.expect(reply.is_success or reply.status_code == 409, "owner fails", request, reply)
        if request.method == "GET" and not request.values["path"] and operation.name not in COMMON:
            shown = any(text in reply.text for text in self.victim.texts())
            self.expect(shown, "lists nothing for its owner", request, reply)
        if request.method == "DELETE" and request.values["path"]:
            self.victim.forget([*request.values["path"].values()][-1].kind)
        elif request.method != "GET" and "sandboxID" in request.values["path"]:
            self.victim.api.send("POST", f"/sandboxes/{self.victim.of('sandbox')['id']}/resume")
        if "buildID" in request.values["path"] and request.method != "GET":
            self.victim.forget("build")


@pytest.fixture
def trial(operator):
    trial = Trial(operator)
    yield trial
    trial.victim.remove_all()
    trial.stranger.remove_all()


def test_no_route_lets_a_team_at_another_teams_objects(trial):
    trial.victim.make_all()
    before = trial.state_of_victim()
    tenants = []
    for operation in trial.operations:
        for request in operation.requests():
            if operation.role == "public":
                trial.try_public(request)
                continue
            trial.try_without_a_valid_key(request)
            if operation.role == "operator":
                reply = send(trial.cluster, trial.stranger.api.key, request, trial.theirs)
                trial.expect(reply.status_code == 403, "serves a tenant", request, reply)
            else:
                trial.try_as_stranger(request)
                tenants.append((operation, request))
    after = trial.state_of_victim()
    trial.faults += [f"{name} has changed" for name in before if after[name] != before[name]]
    assert not trial.faults, "\n".join(trial.faults)

    # Deletions come last, and first among them that of the sandboxes that may hold the rest.
    for deleting in [False, True]:
        for operation, request in tenants:
            if (request.method == "DELETE") == deleting:
                trial.try_as_owner(operation, request)
        for sandbox in trial.victim.api.sandbox_ids():
            trial.victim.api.call("DELETE", f"/sandboxes/{sandbox}")
        trial.victim.forget("sandbox")
    assert not trial.faults, "\n".join(trial.faults)


def test_no_mcp_tool_reaches_another_teams_sandbox(trial):
    def ask(team, method, **parameters):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
        return trial.cluster.api("POST", "/mcp", key=team.api.key, json=message).json()["result"]

    box = trial.victim.of("sandbox")["id"]
    # First the owner, in case the gateway remembers how to reach the sandbox.
    own = {"sandbox_id": box, "command": "true"}
    assert not ask(trial.victim, "tools/call", name="run_command", arguments=own).get("isError")
    tried = 0
    for tool in ask(trial.stranger, "tools/list")["tools"]:
        schema = tool["inputSchema"]
        if "sandbox_id" in schema["properties"]:
            kinds = {name: schema["properties"][name]["type"] for name in schema["required"]}
            arguments = {name: "x" if kind == "string" else 80 for name, kind in kinds.items()}
            arguments["sandbox_id"] = box
            result = ask(trial.stranger, "tools/call", name=tool["name"], arguments=arguments)
            assert result["isError"] and f"{box} was not found" in str(result), tool["name"]
            tried += 1
    assert tried > 10 and trial.victim.api.state(box) == "running"


@pytest.mark.parametrize(
    ("pattern", "addition"),
    [
        ("/gadgets/{gadget}", {"parameters": [{"name": "gadget", "in": "path"}]}),
        ("/gadgets/{sandboxID}", {}),
        ("/gadgets", {"parameters": [{"name": "gadgetID", "in": "query"}]}),
        ("/gadgets", {"parameters": [{"name": "shape", "in": "query", "required": True}]}),
    ],
)
def test_a_new_route_that_cannot_be_filled_in_fails(operator, pattern, addition):
    document = copy.deepcopy(operator.document)
    document["paths"][pattern] = {"get": {"x-role": "viewer"} | addition}
    with pytest.raises(Unfillable, match="GET /gadgets"):
        Operation(document, "GET", pattern).requests()


def test_a_public_template_starts_for_another_team_and_stays_its_owners(trial):
    owner, user = trial.victim.api, trial.stranger.api
    template = trial.victim.of("template")
    path, name = f"/templates/{template['id']}", f"{owner.team}/{template['name']}"
    owner.call("PATCH", path, {"public": True})
    for reference in [name, template["id"]]:
        box = Sandbox.create(reference, 3600, api_key=user.key, request_timeout=scaled(120))
        assert box.commands.run("echo started").stdout == "started\n"
    assert (len(user.sandbox_ids()), owner.sandbox_ids()) == (2, [])
    user.refused(403, "", "PATCH", path, {"public": False})
    user.refused(403, "", "DELETE", path)

    owner.call("PATCH", path, {"public": False})
    user.refused(404, "not found", "POST", "/v2/sandboxes", {"templateID": name})
    assert box.is_running()
