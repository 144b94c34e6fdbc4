"""A built-in template is made when it is first asked for."""

import fcntl
import subprocess

import pytest
from e2b import Sandbox, ServiceBusyException
from harness import Api, scaled, wait_until
from harness.mcp import connect

pytestmark = pytest.mark.only("container", "the test holds a lock in the node's cache")

NAME = "code-interpreter-v1"


def test_clients_are_told_of_the_making_and_cubectl_waits_for_it(unmade_cache, new_cluster):
    cluster = new_cluster(CUBE_CACHE=unmade_cache, CUBE_NODE_POOL=0)
    with open(unmade_cache / f"templates/.{NAME}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [cluster.bin / "cubectl", "sandbox", "create", NAME]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        waiting = subprocess.Popen(command, env=cluster.env, **pipes)
        with pytest.raises(ServiceBusyException, match=f"'{NAME}' is being made.*try again"):
            Sandbox.create(NAME, retries=0)
        assert "is being made" in waiting.stderr.readline()
        assert waiting.stderr.readline() == f"  {NAME}: starting\n"
    sandbox_id, errors = waiting.communicate(timeout=scaled(240))
    assert waiting.returncode == 0, errors
    cluster.ctl("sandbox", "exec", sandbox_id.strip(), "--", "test", "-x", "/opt/interpreter/run")
    assert f"running the setup of {NAME}" in cluster.log("nodelet")


@pytest.mark.slow
def test_a_build_from_an_unmade_built_in_waits_for_it(unmade_cache, new_cluster, tmp_path):
    cluster = new_cluster(CUBE_CACHE=unmade_cache, CUBE_NODE_POOL=0)
    (tmp_path / "Dockerfile").write_text(f"FROM template:{NAME}\nRUN test -d /opt/interpreter\n")
    cluster.ctl("template", "build", "mine", tmp_path)


@pytest.mark.slow
def test_a_making_that_fails_says_why_and_leaves_nothing(unmade_cache, new_cluster):
    api = Api(new_cluster(CUBE_CACHE=unmade_cache))
    request = ("POST", "/v2/sandboxes", {"templateID": "vscode"})
    wait_until(lambda: api.send(*request).status_code != 503, "apt to give up", timeout=240)
    api.refused(500, "'vscode' could not be made: code-server: installing zstd: E: ", *request)
    assert not list(unmade_cache.glob("templates/.*.work")) and not list(
        unmade_cache.glob("templates/[cv]*")
    )


@pytest.mark.slow
def test_the_operator_can_turn_making_off(unmade_cache, new_cluster):
    api = Api(new_cluster(CUBE_CACHE=unmade_cache, CUBE_BUILD_MAKE_BUILTINS="off"))
    api.refused(403, "make_builtins is off", "POST", "/v2/sandboxes", {"templateID": NAME})


@pytest.mark.slow
def test_an_mcp_client_waits_with_progress(unmade_cache, new_cluster):
    cluster, notes = new_cluster(CUBE_CACHE=unmade_cache, CUBE_NODE_POOL=0), []

    async def on_progress(progress, total, text):
        notes.append(text or "")

    with connect(cluster) as tools:
        with open(unmade_cache / f"templates/.{NAME}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            call = tools.begin("create_sandbox", on_progress, template=NAME)
            wait_until(lambda: "is being made" in "".join(notes))
        assert call.result().structured_content["template"] == NAME


@pytest.mark.slow
def test_a_scheduler_with_no_cache_of_its_own_learns_of_built_ins_from_a_node(
    unmade_cache, new_cluster
):
    cluster = new_cluster()
    cluster.kill("scheduler")
    (unmade_cache / "empty/templates").mkdir(parents=True)
    cluster.env["CUBE_CACHE"] = str(unmade_cache / "empty")
    cluster.up()
    api = Api(cluster)
    assert api.state(api.create()) == "running"
    assert [row["templateID"] for row in api.call("GET", "/templates")] == ["base"]
    assert not list(unmade_cache.glob("empty/templates/*"))
