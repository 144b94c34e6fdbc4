"""A client of the gateway that holds every reply against the gateway's own OpenAPI file."""

import re
import uuid

import jsonschema


class Api:
    def __init__(self, cluster, key=None, document=None):
        self.cluster = cluster
        self.key = key
        self.team = "default"
        self.document = document or cluster.api("GET", "/openapi.json", key="").json()

    def operations(self):
        return [
            (method.upper(), pattern, operation)
            for pattern, methods in self.document["paths"].items()
            for method, operation in methods.items()
            if method != "parameters"
        ]

    def send(self, method, path, body=None, **options):
        """The httpx response, whatever its status."""
        reply = self.cluster.api(method, path, key=self.key, json=body, **options)
        self._check(method, path.partition("?")[0], reply)
        return reply

    def call(self, method, path, body=None, **options):
        """The body of a call that must succeed."""
        reply = self.send(method, path, body, **options)
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.json() if reply.content else None

    def refused(self, status, words, method, path, body=None, **options):
        """Makes a call that must fail with this status and these words in its message."""
        reply = self.send(method, path, body, **options)
        assert reply.status_code == status and words in reply.text, f"{path}: {reply.text}"
        assert reply.json()["code"] == status
        return reply

    def create(self, **options):
        """A new sandbox's id."""
        body = {"templateID": "base", "timeout": 3600} | options
        return self.call("POST", "/v2/sandboxes", body)["sandboxID"]

    def state(self, sandbox_id):
        """Either "running" or "paused", or None once it is gone."""
        reply = self.send("GET", f"/sandboxes/{sandbox_id}")
        assert reply.status_code in (200, 404), reply.text
        return reply.json().get("state")

    def sandbox_ids(self, **query):
        return [row["sandboxID"] for row in self.call("GET", "/v2/sandboxes", params=query)]

    def new_key(self, team=None, **options):
        """A client with a new key, whose id is its `key_id`."""
        team = team or self.team
        issued = self.call("POST", f"/api-keys?teamID={team}", {"name": "test"} | options)
        client = Api(self.cluster, issued["key"], self.document)
        client.team, client.key_id = team, issued["id"]
        return client

    def new_team(self, **settings):
        """A client with an admin key of a new team, which therefore owns nothing yet."""
        team = self.call("POST", "/teams", {"name": f"t{uuid.uuid4().hex[:12]}"} | settings)
        return self.new_key(team["teamID"], role="admin")

    def _check(self, method, path, reply):
        fitting = sorted(
            (pattern, operation)
            for their_method, pattern, operation in self.operations()
            if their_method == method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path)
        )
        assert fitting, f"{method} {path} is not in the OpenAPI file"
        if reply.is_success:
            responses = fitting[0][1]["responses"]
            assert str(reply.status_code) in responses, f"{method} {path}: {reply.status_code}"
            content = responses[str(reply.status_code)].get("content")
        else:
            content = self.document["components"]["responses"]["Error"]["content"]
        assert bool(content) == bool(reply.content), f"{method} {path}: {reply.text!r}"
        if content:
            schema = content["application/json"]["schema"]
            whole = schema | {"components": self.document["components"]}
            jsonschema.Draft202012Validator(whole).validate(reply.json())
