"""How the gateway serves the dashboard. tests/suites/dashboard drives it in a browser."""

import re

import pytest
from harness import ROOT

WEB = ROOT / "api-gw/dashboard/web"
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg"}


def fetch(cluster, name, **options):
    return cluster.api("GET", f"/dashboard/{name}", key="", **options)


def test_every_file_is_served_as_written_and_names_no_other_site(cluster):
    files = [path for path in WEB.rglob("*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        reply = fetch(cluster, path.relative_to(WEB))
        assert reply.content == path.read_bytes(), path
        assert reply.headers["Content-Type"].startswith(TYPES[path.suffix])
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert set(re.findall(r"https?://[\w.]+", reply.text)) <= {"http://www.w3.org"}, path
    tag = fetch(cluster, "main.js").headers["ETag"]
    assert fetch(cluster, "main.js", headers={"If-None-Match": tag}).status_code == 304
    for name in "missing.js", "..%2F..%2Fsite.c", "lib", "lib/":
        assert fetch(cluster, name).status_code == 404


def test_the_page_admits_only_its_own_files_and_the_sandboxes(cluster):
    assert cluster.api("GET", "/", key="").headers["Location"] == "/dashboard/"
    page = fetch(cluster, "")
    policy = dict(
        part.split(" ", 1) for part in page.headers["Content-Security-Policy"].split("; ")
    )
    sandboxes = f"http://*.cubicle.localhost:{cluster.port + 1}"
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
    assert policy["script-src"] == policy["style-src"] == "'self'"
    assert (policy["connect-src"], policy["frame-src"]) == (f"'self' {sandboxes}", sandboxes)
    assert "Set-Cookie" not in page.headers
    settings = fetch(cluster, "settings.json").json()
    assert settings["portURL"] == sandboxes.replace("*", "{port}-{id}")
    assert settings["hasTerminal"] == fetch(cluster, "xterm/xterm.js").is_success


@pytest.mark.parametrize("role", ["viewer", "member", "admin"])
def test_a_key_learns_its_team_and_role(operator, team, role):
    assert team.new_key(role=role).call("GET", "/me") == {"teamID": team.team, "role": role}
    assert operator.call("GET", "/me") == {"teamID": "default", "role": "operator"}


def test_it_can_be_turned_off(new_cluster):
    cluster = new_cluster(CUBE_DASHBOARD_ENABLED="false", CUBE_NODE_POOL="0")
    assert fetch(cluster, "").status_code == cluster.api("GET", "/").status_code == 404
