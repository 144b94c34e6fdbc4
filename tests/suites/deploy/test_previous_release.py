"""Today's programs take over a home that the previous release made. It runs on both backends."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import PROGRAMS, Cluster, wait_until
from harness.templates import Templates

CACHE = Path(os.environ["CUBE_CACHE"])
KERNEL = "cat /proc/version"


def offer_no_usable_kernel(cluster):
    """As if the release had brought another: whatever boots anew now fails."""
    cluster.shell(
        'cache=$CUBE_HOME/cache; mkdir -p "$cache/kernel"; ln -s "$CUBE_CACHE/templates" "$cache"\n'
        'link=$(readlink "$CUBE_CACHE/kernel/vmlinux"); mkdir "$cache/kernel/${link%/*}"\n'
        'echo broken >"$cache/kernel/$link"'
    )
    cluster.env["CUBE_CACHE"] = str(cluster.home / "cache")


@pytest.mark.slow
def test_all_that_it_made_goes_on_working(backend, tmp_path):
    cluster = Cluster(backend, CUBE_NODE_POOL=0)
    today, cluster.bin = cluster.bin, CACHE / "previous-release/bin"

    def ctl(*arguments):
        return cluster.ctl(*arguments).stdout.strip()

    def run(sandbox, script):
        return ctl("sandbox", "exec", sandbox, "--", "sh", "-ec", script)

    def create(template):
        return ctl("sandbox", "create", template, "--timeout", 3600)

    with cluster, contextlib.ExitStack() as at_end:
        at_end.callback(lambda: print(cluster.log_tails()))
        key = cluster.key
        Templates(cluster, tmp_path).build(
            dockerfile="FROM template:base\nRUN echo built >/tmp/mark", name="old"
        )
        ctl("volume", "create", "kept")
        running, paused = create("old"), create("old")
        kernel = run(running, f"setsid sleep 86399 >/dev/null 2>&1 & {KERNEL}")
        run(paused, "echo written >own")
        snapshot = ctl("sandbox", "snapshot", paused)
        ctl("sandbox", "pause", paused)

        cluster.bin = today
        if backend == "microvm":
            offer_no_usable_kernel(cluster)
        for program in PROGRAMS:
            cluster.kill(program, 15)
        cluster.up()

        assert cluster.key == key and "kept" in ctl("volume", "list")
        wait_until(lambda: cluster.api("GET", "/ready").status_code == 204)
        assert run(running, "pgrep -cfx 'sleep 86399'") == "1"
        assert run(create("old"), f"cat /tmp/mark; {KERNEL}") == f"built\n{kernel}"
        assert run(create(snapshot), "cat own") == "written"
        ctl("sandbox", "resume", paused)
        assert run(paused, "cat own") == "written"
        assert cluster.shell('stat -c %u "$CUBE_HOME/scheduler/cubicle.db"').strip() != "0"
