"""Every test of e2e/test_embedded.py again, in a Debian root that has the package and only what that
depends on."""

import subprocess

import pytest
from e2e.test_embedded import *  # noqa: F403
from harness.debian import DebianMachine, package
from harness.user import User


class UserOfThePackage(User):
    def install(self):
        with DebianMachine() as machine:
            machine.install()
            machine.save_disk(self.folder / "disk")
        # That root has no compiler, so programs are built against this copy.
        subprocess.run(["dpkg-deb", "--extract", package(), self.folder], check=True)


@pytest.fixture(scope="module")
def account(backend):
    return UserOfThePackage(backend)
