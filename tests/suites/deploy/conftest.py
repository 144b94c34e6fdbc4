import contextlib
import subprocess

import pytest
from harness import ROOT
from harness.debian import DebianMachine, package

_running = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"journal of {m.name}", m.journal()) for m in _running]
    return report


def _machine_maker():
    with contextlib.ExitStack() as stack:

        def make(image="host"):
            _running.append(machine := stack.enter_context(DebianMachine(image)))
            stack.callback(_running.remove, machine)
            return machine

        yield make


@pytest.fixture
def new_machine():
    yield from _machine_maker()


@pytest.fixture(scope="module")
def new_module_machine():
    yield from _machine_maker()


@pytest.fixture(scope="session")
def newer_package(tmp_path_factory):
    """The same programs under a later version."""
    revision = int(package().name.split("_")[1].split("-")[1]) + 1
    command = ["env", "CUBE_PACKAGE_LEVEL=1", ROOT / "deploy/build-package", "--revision"]
    folder = tmp_path_factory.mktemp("newer")
    subprocess.run([*command, str(revision), folder], check=True)
    (made,) = folder.iterdir()
    yield made
    made.unlink()
