import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from harness import Api, Cluster, scaled
from harness.host import outside_the_lab
from harness.machines import Machines

_running = []


def pytest_addoption(parser):
    parser.addoption("--backend", default="container", choices=["container", "gvisor", "microvm"])
    parser.addoption("--sanitize", action="store_true", help="use the ASan and UBSan build")
    parser.addoption("--thorough", action="store_true", help="leave out nothing for being slow")
    parser.addoption("--lab", action="store_true", help="run the clusters in the lab")
    parser.addoption("--on-host", action="store_true", help="only the tests marked on_host")
    parser.addoption("--old-sdk", action="store_true", help="use the oldest supported Python SDK")


def pytest_ignore_collect(collection_path, config):
    """Files with nothing for the old SDK may import what it lacks."""
    if config.option.old_sdk and collection_path.match("test_*.py"):
        return "mark.old_sdk" not in collection_path.read_text() or None
    return None


def _is_wanted(item, option):
    marked = item.get_closest_marker
    if option.old_sdk and not marked("old_sdk"):
        return False
    if option.on_host and not marked("on_host") or outside_the_lab() and marked("on_host"):
        return False
    if option.thorough:
        return True
    return not marked("slow") and (scaled(1) == 1 or bool(marked("lab")))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[i for i in items if not _is_wanted(i, config.option)])
    items[:] = [item for item in items if _is_wanted(item, config.option)]
    for item in items:
        limit = 1800 if item.get_closest_marker("slow") else 300
        item.add_marker(pytest.mark.timeout(scaled(limit)))
        for gap in item.iter_markers("not_on"):
            if gap.args[0] == config.option.backend:
                item.add_marker(pytest.mark.skip("not on {}: {}".format(*gap.args)))
        for only in item.iter_markers("only"):
            if only.args[0] != config.option.backend:
                why = only.kwargs.get("why") or only.args[1]
                item.add_marker(pytest.mark.skip(f"only on {only.args[0]}: {why}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"logs in {c.home}", c.log_tails()) for c in _running]
    return report


@contextlib.contextmanager
def _cluster_in_environment(option, kind=Cluster, **settings):
    with (
        kind(option.backend, option.sanitize, **settings) as cluster,
        mock.patch.dict(os.environ, cluster.sdk_env),
    ):
        _running.append(cluster)
        yield cluster
        _running.remove(cluster)


@pytest.fixture(scope="session")
def backend(pytestconfig):
    return pytestconfig.option.backend


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """The cluster that tests share; the SDKs' variables point at it."""
    with _cluster_in_environment(pytestconfig.option) as shared:
        yield shared


def _cluster_maker(option, **defaults):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            _cluster_in_environment(option, **defaults | settings)
        )


@pytest.fixture
def new_cluster(pytestconfig):
    """Makes a cluster for this test alone. The SDKs' variables point at the newest."""
    yield from _cluster_maker(pytestconfig.option)


@pytest.fixture(scope="module")
def new_module_cluster(pytestconfig):
    """The same for a whole file, whose tests must then not use the shared cluster."""
    yield from _cluster_maker(pytestconfig.option)


@pytest.fixture
def new_machines(pytestconfig):
    """Makes the control machine of a cluster of several, for a test marked on_host."""
    yield from _cluster_maker(pytestconfig.option, kind=Machines)


@pytest.fixture(scope="module")
def new_module_machines(pytestconfig):
    """The same for a whole file."""
    yield from _cluster_maker(pytestconfig.option, kind=Machines)


@pytest.fixture
def sandbox(cluster):
    from e2b import Sandbox

    box = Sandbox.create(timeout=3600, request_timeout=scaled(120))
    yield box
    cluster.api("DELETE", f"/sandboxes/{box.sandbox_id}")


@pytest.fixture(scope="session")
def operator(cluster):
    """A checked client of the shared cluster, with the key that manages it."""
    return Api(cluster)


@pytest.fixture
def team(operator):
    """The same for a new team, so its lists hold only what this test made."""
    client = operator.new_team()
    yield client
    for sandbox_id in client.sandbox_ids():
        client.send("DELETE", f"/sandboxes/{sandbox_id}")


@pytest.fixture
def unmade_cache():
    """A cache with base and python-data alone. What is left to make needs no network."""
    real = Path(os.environ["CUBE_CACHE"])
    with tempfile.TemporaryDirectory(dir=real) as folder:
        os.chmod(folder, 0o755)
        store = Path(folder, "templates")
        store.mkdir()
        for entry in (real / "templates").iterdir():
            if entry.name.startswith(("base", "python-data")):
                subprocess.run(["cp", "-al", entry, store], check=True)
        yield store.parent
