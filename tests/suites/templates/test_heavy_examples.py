"""The programs in docs/examples that need Chromium or Go."""

import re
import shutil

from harness.examples import EXAMPLES, run_as, run_example


def test_the_browser_task(team, tmp_path):
    assert run_example(team, tmp_path, "browser_task.py") == "Mug for Ada\n"
    assert (tmp_path / "shop.png").read_bytes().startswith(b"\x89PNG")


def test_a_go_client_generated_from_the_openapi_file(team, backend, tmp_path):
    folder = shutil.copytree(EXAMPLES / "go-client", tmp_path / "go-client")
    assert run_as(team, folder, "gofmt", "-d", "main.go") == ""
    run_as(team, folder, "go", "generate", GOPROXY="off")
    run_as(team, folder, "go", "vet", "./...", GOPROXY="off")
    printed = run_as(team, folder, "go", "run", ".", GOPROXY="off")
    assert re.fullmatch(rf"created (\w+) on {backend}\n\1 is paused\n", printed)
    assert team.sandbox_ids() == []
