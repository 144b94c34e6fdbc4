"""A microVM's memory, through the shared store."""

import pytest
from harness import wait_until
from harness.store import Saver


@pytest.mark.slow
@pytest.mark.only("microvm", "test_store.py covers the others")
def test_processes_come_back_from_the_store_alone(new_cluster, tmp_path):
    cluster = new_cluster(CUBE_STORE_NODE_CACHE=0, CUBE_NODE_POOL=0)
    cluster.kill("scheduler")
    cluster.env["CUBE_STORE_FOLDER"] = str(cluster.home / "scheduler")
    cluster.up()
    saver = Saver(cluster, tmp_path)
    saver.build()
    box, _ = saver.outlive_the_node(megabytes=2)

    # /dev/shm is memory, and a boot gets a new id.
    look = "cat /proc/sys/kernel/random/boot_id $(find /dev/shm -type f); pidof httpd"
    before = saver.shell(box, f"echo {box} >/dev/shm/kept; {look}")
    for memory in (True, False):
        saver.pause(box, memory=memory)
        saver.tidy()
        wait_until(lambda: not cluster.shell(f"find $CUBE_HOME/node/sandboxes -name {box}"), "it")
        assert saver.resume(box) == ("memory" if memory else "files")
        assert (saver.shell(box, look) == before) == memory
        saver.check(box)
