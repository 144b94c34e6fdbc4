"""cubectl doctor finds what is broken, and its fix mends it. cubectl check judges a file."""

import json
import os
import subprocess

import pytest

pytestmark = pytest.mark.on_host


def examine(cluster, *wrapper, **env):
    """The findings by their checks, and the names of those that failed."""
    command = [*wrapper, cluster.bin / "cubectl", "doctor", "--json"]
    done = subprocess.run(command, env=cluster.env | env, capture_output=True, text=True)
    found = {row["check"]: row for row in json.loads(done.stdout)}
    failed = {name for name, row in found.items() if row["status"] == "failure"}
    assert done.returncode == bool(failed), done.stderr
    for row in found.values():
        assert row["detail"] and bool(row["fix"]) == (row["status"] in ("warning", "failure")), row
    return found, failed


def test_each_fault_is_found_and_its_fix_mends_it(new_cluster):
    cluster = new_cluster()
    found, failed = examine(cluster)
    assert not failed and found["sandbox"]["status"] == found["store"]["status"] == "ok"
    assert found["backup"]["status"] == found["boot"]["status"] == "warning"
    assert cluster.api("GET", "/sandboxes").json() == []

    cluster.kill("proxy")
    (cluster.home / "tls/server.key").chmod(0o644)
    (cluster.home / "cubicle.conf").write_text("[node]\npol = 1\n")
    found, failed = examine(cluster)
    assert failed == {"settings", "daemons", "accounts", "sandbox"}
    assert "cubicle.conf:2: [node] has no key pol" in found["settings"]["detail"]
    assert found["daemons"]["detail"] == "cube-proxy is not running"
    assert "fix: run cubectl prepare\n" in cluster.ctl("doctor", check=False).stdout

    (cluster.home / "cubicle.conf").unlink()
    for name in "accounts", "daemons":
        cluster.ctl(*found[name]["fix"].removeprefix("run cubectl ").split())
    cluster.ctl("backup", cluster.home / "copy")
    found, failed = examine(cluster)
    assert not failed and found["backup"]["status"] == "ok"

    for days, names, status, cause in [
        (5, "DNS:*.cubicle.localhost", "warning", "expires in"),
        (90, "DNS:other.test", "failure", "does not cover *.cubicle.localhost"),
    ]:
        cluster.shell(
            'cd "$CUBE_HOME/tls"; openssl req -x509 -newkey ed25519 -nodes -keyout server.key '
            f"-out server.pem -subj /CN=own -days {days} -addext 'subjectAltName={names}'"
        )
        finding = examine(cluster)[0]["certificate"]
        assert finding["status"] == status and cause in finding["detail"]


def test_from_another_machine_only_the_cluster_is_judged(cluster, team, tmp_path):
    elsewhere = {"CUBE_HOME": str(tmp_path / "none")}
    found, failed = examine(cluster, **elsewhere, E2B_API_KEY=team.key)
    statuses = [found[name]["status"] for name in ("kernel", "daemons", "nodes", "sandbox")]
    assert not failed and statuses == ["skipped", "skipped", "skipped", "ok"]
    assert {"nodes", "sandbox"} <= examine(cluster, **elsewhere, E2B_API_KEY="e2b_wrong")[1]
    assert not os.path.exists(elsewhere["CUBE_HOME"])


@pytest.mark.only("container", "it hides what that backend needs")
def test_a_host_that_cannot_run_sandboxes_is_told_why(cluster, tmp_path):
    hide = f"""mount -t tmpfs -o size=1m none {tmp_path}; mount -t tmpfs none /sys/fs/cgroup
        mount -t tmpfs none /proc/sys/user; PATH=/nowhere exec "$@" """
    wrapper = "unshare", "--mount", "sh", "-ec", hide, "-"
    host = {
        "CUBE_HOME": str(tmp_path / "home"),
        "CUBE_NODE_BACKEND": "container",
        "E2B_API_URL": "",
    }
    found, failed = examine(cluster, *wrapper, **host)
    assert failed == {"kernel", "programs", "cgroups", "storage"}
    assert found["kernel"]["detail"] == "user namespaces are off"
    assert found["programs"]["fix"] == "run apt-get install crun"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufeff[node] \r\n  pool\u00a0= 3  \r\n", None),
        ("[api]\nlisten = nowhere\n", ":2: listen: "),
        ("[proxy]\n\nlisten_tls = 1.2.3.4:99999\n", ":3: listen_tls: "),
        ("[network]\nallow = 10.0.0.0/33\n", ":2: allow: "),
        ("[volumes]\nsize = 1\n", ":2: [volumes] has no key size"),
        ("[cluster]\nport = 0\n", ":2: port: "),
    ],
)
def test_check_names_the_file_line_and_key(cluster, tmp_path, text, cause):
    path = tmp_path / "new.conf"
    path.write_text(text)
    done = cluster.ctl("check", path, check=False)
    assert (done.returncode, done.stdout) == (bool(cause), "")
    assert f"{path}{cause}" in done.stderr if cause else not done.stderr
