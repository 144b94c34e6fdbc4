"""One real object of each kind that a team can own, for tests of what another team can reach."""

import secrets

from .waiting import wait_until


class Belongings:
    """`of(kind)` gives that object's texts, of which "id" is one; it makes the object if need be."""

    def __init__(self, api):
        self.api = api
        self._made = {}

    def of(self, kind):
        if kind not in self._made:
            self._made[kind] = getattr(self, f"_make_{kind}")(f"n{secrets.token_hex(8)}")
        return self._made[kind]

    def make_all(self):
        for name in dir(self):
            if name.startswith("_make_"):
                self.of(name.removeprefix("_make_"))

    def forget(self, kind):
        """After its deletion. What cannot outlive it goes too."""
        for gone in [kind, *{"template": ["build"], "sandbox": ["snapshot"]}.get(kind, [])]:
            self._made.pop(gone, None)

    def texts(self):
        """Every id, name and token."""
        return {text for texts in self._made.values() for text in texts.values()}

    def remove_all(self):
        for sandbox in self.api.sandbox_ids():
            self.api.send("DELETE", f"/sandboxes/{sandbox}")
        for path, key in [
            ("snapshots", "id"),
            ("templates", "templateID"),
            ("volumes", "volumeID"),
        ]:
            for row in self.api.call("GET", f"/{path}"):
                self.api.send("DELETE", f"/{path}/{row[key]}")

    def _make_team(self, _):
        return {"id": self.api.team}

    def _make_key(self, name):
        return {"id": self.api.new_key(name=name).key_id, "name": name}

    def _make_sandbox(self, name):
        body = {"templateID": "base", "timeout": 3600, "metadata": {"name": name}}
        made = self.api.call("POST", "/v2/sandboxes", body)
        return {"id": made["sandboxID"], "name": name, "token": made["envdAccessToken"]}

    def _make_snapshot(self, name):
        path = f"/sandboxes/{self.of('sandbox')['id']}/snapshots"
        return {"id": self.api.call("POST", path, {"name": name})["id"], "name": name}

    def _make_template(self, name):
        made = self.api.call("POST", "/v3/templates", {"name": name})
        build = f"/templates/{made['templateID']}/builds/{made['buildID']}"
        self.api.call("POST", f"/v2{build}", {"fromTemplate": "base"})

        def status():
            return self.api.call("GET", f"{build}/status")["status"]

        wait_until(lambda: status() in ("ready", "error"), "the build to end")
        assert status() == "ready"
        return {"id": made["templateID"], "name": name}

    def _make_build(self, _):
        """One that waits to be started."""
        body = {"name": self.of("template")["name"], "tags": ["next"]}
        return {"id": self.api.call("POST", "/v3/templates", body)["buildID"]}

    def _make_volume(self, name):
        made = self.api.call("POST", "/volumes", {"name": name, "sizeMB": 16})
        path = f"/volumecontent/{made['volumeID']}/file?path=/file"
        bearer = {"Authorization": f"Bearer {made['token']}"}
        self.api.cluster.api("PUT", path, key="", headers=bearer, content=name).raise_for_status()
        return {"id": made["volumeID"], "name": name, "token": made["token"]}

    def _make_secret(self, name):
        body = {"name": name, "value": "hidden", "metadata": {"hosts": "web.test"}}
        return {"id": self.api.call("POST", "/secrets", body)["secretID"], "name": name}

    def _make_webhook(self, name):
        body = {"name": name, "url": "https://web.test/", "signatureSecret": "hidden"}
        body |= {"events": ["sandbox.lifecycle.killed"], "enabled": False}
        return {"id": self.api.call("POST", "/events/webhooks", body)["id"], "name": name}
