"""What tests/conformance-interpreter runs."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import scaled

EXCLUDED_FILES = {
    "tests/env_vars/{r,java}.test.ts": "the template has no R or Java kernel",
    "tests/runtimes/**": "they test the SDK's packaging for Bun and Deno",
}
# The tests of those two kernels in other files.
WANTED_NAMES = r"^(?!.*\b(r|R|java|Java)\b)"


@pytest.mark.slow
def test_upstream_suite(cluster):
    folder = Path(os.environ["CUBE_CONFORMANCE_DIR"])
    command = [folder.parent / "node_modules/.bin/vitest", "run", "--root", folder]
    command += ["--no-file-parallelism", f"--testTimeout={scaled(180_000)}", "-t", WANTED_NAMES]
    for pattern, why in EXCLUDED_FILES.items():
        print(f"excluded: {pattern} ({why})")
        command += ["--exclude", pattern]
    assert subprocess.run(command, cwd=folder, env=cluster.env).returncode == 0
