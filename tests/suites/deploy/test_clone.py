"""The README's first lines, in a fresh clone of what is committed."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from harness import ROOT
from steps import FIRST_SANDBOX


@pytest.mark.slow
def test_a_clone_builds_and_runs_the_first_sandbox(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), tmp_path / "clone"], check=True)
    home = tempfile.mkdtemp(prefix="cube-")
    env = {name: value for name, value in os.environ.items() if not name.startswith("E2B_")}
    options = {"cwd": tmp_path / "clone", "env": env | {"CUBE_HOME": home}, "text": True}
    example = 'eval "$(build/bin/cubectl env)"; "$0" -c "$1"'
    try:
        assert "\nLinux " in subprocess.check_output(["deploy/quickstart"], **options)
        said = subprocess.check_output(
            ["sh", "-ec", example, sys.executable, FIRST_SANDBOX], **options
        )
        assert said.startswith("Linux ")
    finally:
        subprocess.run(["sh", "-c", "build/bin/cubectl down"], **options)
        shutil.rmtree(home)
        shutil.rmtree(tmp_path / "clone")
