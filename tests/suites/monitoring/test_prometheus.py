"""A real Prometheus, with the files of deploy/monitoring, on a cluster that has done some work."""

import json
import re
import shutil
import subprocess

import httpx
import pytest
from harness import ROOT, Api, wait_until

FILES = ROOT / "deploy/monitoring"
ADDRESS = "127.0.0.1:9090"
PORTS = range(9470, 9475)
SELECTOR = re.compile(r"\b(?:cube_\w+|process_\w+|up)\b(?:{[^}]*})?")
TARGETS = [
    target
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]


def work(cluster, team):
    box = team.create(allow_internet_access=False)
    command = ["sandbox", "exec", box, "--", "getent", "hosts", "web.test"]
    cluster.ctl(*command, env={"E2B_API_KEY": team.key}, check=False)
    team.refused(503, "full", "POST", "/v2/sandboxes", {"templateID": "base"})
    return box


@pytest.fixture(scope="module")
def prometheus(new_module_cluster, tmp_path_factory):
    cluster = new_module_cluster(CUBE_METRICS_LISTEN="127.0.0.1:9470", CUBE_NODE_MAX_SANDBOXES="1")
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(FILES / "alerts.yml", folder)
    (folder / "prometheus.yml").write_text(
        (FILES / "prometheus.yml").read_text().replace("15s", "1s")
    )
    cluster.ctl("backup", folder / "backup")
    team = Api(cluster).new_team(quota={"cpus": 100})
    hook = {"name": "n", "url": "http://localhost/", "signatureSecret": "s"}
    team.call("POST", "/events/webhooks", hook | {"events": ["sandbox.lifecycle.created"]})
    first = work(cluster, team)

    def get(path, **query):
        try:
            reply = httpx.get(f"http://{ADDRESS}/api/v1/{path}", params=query, trust_env=False)
        except httpx.ConnectError:
            return {}
        assert reply.status_code in (200, 503), f"{query}: {reply.text}"
        return reply.json()["data"] if reply.is_success else {}

    def scraped(times):
        found = get("query", query=f"count(count_over_time(cube_build_info[1h]) >= {times})")
        return [row["value"][1] for row in found.get("result", [])] == [str(len(PORTS))]

    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address={ADDRESS}"]
    with subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=folder) as server:
        try:
            # Work between two scrapes, so that rates are not zero.
            wait_until(lambda: scraped(2), "every daemon to be scraped")
            team.call("DELETE", f"/sandboxes/{first}")
            work(cluster, team)
            yield get
        finally:
            server.terminate()


def series(prometheus, expression):
    def found():
        rows = prometheus("query", query=expression.replace("$__rate_interval", "10m"))["result"]
        return [row["metric"] for row in rows if row["value"][1] != "NaN"]

    return wait_until(found, f"series of {expression}", timeout=20)


def rules(prometheus):
    [group] = prometheus("rules")["groups"]
    return group["rules"]


def test_the_shipped_configuration_and_rules_are_valid():
    subprocess.run(["promtool", "check", "config", FILES / "prometheus.yml"], check=True)


@pytest.mark.parametrize("port", PORTS)
def test_the_exposition_passes_promtool(prometheus, port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).content
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_port_is_the_daemon_that_the_configuration_says(prometheus):
    found = series(prometheus, "cube_build_info")
    assert len(found) == len(PORTS) and all(s["program"] == f"cube-{s['daemon']}" for s in found)


def test_every_panel_has_data_and_the_labels_of_its_legend(prometheus):
    for target in TARGETS:
        wanted = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert all(wanted <= set(found) for found in series(prometheus, target["expr"])), target


def test_every_rule_names_series_that_exist_and_gives_the_labels_of_its_summary(prometheus):
    assert len(rules(prometheus)) == (FILES / "alerts.yml").read_text().count("- alert:")
    for rule in rules(prometheus):
        for selector in SELECTOR.findall(rule["query"]):
            series(prometheus, selector)
        wanted = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        measure, count = re.subn(r" (==|<|>) [\d. *]+$", "", rule["query"])
        assert count == 1 and all(
            wanted <= set(found) for found in series(prometheus, measure)
        ), rule


def test_the_manual_lists_every_metric_and_alert(prometheus):
    series(prometheus, "cube_vswitch_flows_total")
    named = set(re.findall(r"`(cube_\w+|Cubicle\w+)", (ROOT / "docs/monitoring.md").read_text()))
    served = {name for name in prometheus("metadata") if name.startswith("cube_")}
    assert named == served | {rule["name"] for rule in rules(prometheus)}
