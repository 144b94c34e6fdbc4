"""What a node keeps of builds: after they end, fail or are killed, and once space runs out."""

import signal

import pytest
from harness import scaled, wait_until
from harness.templates import Templates

ENDLESS = "FROM template:base\nRUN echo begun; sleep 100000"


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster):
    return new_module_cluster(CUBE_BUILD_CACHE_SIZE="0", CUBE_NODE_POOL="0")


@pytest.fixture
def templates(own_cluster, tmp_path):
    client = Templates(own_cluster, tmp_path)
    wait_until_empty(own_cluster)
    yield client
    client.api("DELETE", f"/templates/{client.name}")
    wait_until_empty(own_cluster)


def stored(cluster, *patterns):
    """What the node has after a collection, which deleting a template sets off."""
    cluster.api("POST", "/v3/templates", json={"name": "passing"})
    cluster.api("DELETE", "/templates/passing")
    names = " ".join(patterns)
    return cluster.shell(f'cd "$CUBE_HOME/node"; ls -d {names} 2>/dev/null || :').split()


def wait_until_empty(cluster):
    patterns = ["builds/*", "templates/*", "machines/*", "cache/*/data", "cache/drafts/*"]
    wait_until(lambda: not stored(cluster, *patterns), "the node to be empty")


@pytest.fixture
def endless(templates):
    """cubectl, following a build whose step is running."""
    templates.write({"Dockerfile": ENDLESS})
    with templates.start("template", "build", templates.name) as process:
        assert "begun\n" in iter(process.stderr.readline, "")
        yield process
        process.kill()


def failure_of(process):
    assert process.wait(scaled(120)) == 1
    return process.stderr.read()


def test_interrupted_build_leaves_nothing(templates, endless):
    endless.send_signal(signal.SIGTERM)
    assert "cancelled" in failure_of(endless)
    wait_until_empty(templates.cluster)


def test_build_whose_node_is_killed_fails_and_leaves_nothing(templates, endless):
    templates.cluster.kill("nodelet")
    templates.cluster.up()
    assert "the node stopped during the build" in failure_of(endless)
    wait_until_empty(templates.cluster)


def test_death_of_the_guest_shows_its_console(templates, endless):
    templates.cluster.shell(
        r"""cd "$CUBE_HOME"/node/machines/*
        echo "famous last words" >>console.log
        # Not the step's own processes, whose end the agent would report.
        for pid in $(find /sys/fs/cgroup -path "*/${PWD##*/}/cgroup.procs" -exec cat {} +); do
            grep -qxE 'sh|sleep' /proc/$pid/comm || kill -9 $pid || :
        done"""
    )
    assert "famous last words" in failure_of(endless).partition("the sandbox died")[2]


def test_build_goes_on_while_the_scheduler_restarts(templates, endless):
    templates.cluster.kill("scheduler")
    templates.cluster.up()
    (build,) = templates.api("GET", f"/templates/{templates.name}/builds").json()
    path = f"/templates/{templates.name}/builds/{build['buildID']}"
    status = templates.api("GET", f"{path}/status").json()
    assert (status["status"], status["logEntries"][-1]["message"]) == ("building", "begun")
    assert templates.api("DELETE", f"/v2{path}").status_code == 204
    assert "cancelled" in failure_of(endless)


def test_pool_of_a_template_is_started_before_any_demand(templates):
    templates.build("--pool", 2, "--start", "sleep 100000", dockerfile="FROM template:base")
    wait_until(lambda: len(stored(templates.cluster, "machines/*")) == 2, "the pool to fill")
    assert templates.run("pgrep -cx sleep") == "1\n"


def test_collection_spares_what_a_template_sandbox_or_snapshot_needs(templates):
    cluster = templates.cluster
    dockerfile = "FROM template:base\nRUN echo {} >/version"
    templates.build(dockerfile=dockerfile.format("one"))
    with templates.sandbox() as box:
        snapshot = templates.api("POST", f"/sandboxes/{box}/snapshots", json={}).json()[
            "snapshotID"
        ]
    templates.build(dockerfile=dockerfile.format("two"))
    with templates.sandbox() as box:
        templates.build(dockerfile=dockerfile.format("three"))
        assert templates.shell(box, "cat /version") == "two\n"

    wait_until(lambda: len(stored(cluster, "templates/*")) == 1, "old builds to go")
    assert "CACHED" in templates.build(dockerfile=dockerfile.format("three"))
    assert templates.run("cat /version") == "three\n"
    assert templates.run("cat /version", snapshot) == "one\n"
    assert templates.api("DELETE", f"/templates/{snapshot}").status_code == 204
