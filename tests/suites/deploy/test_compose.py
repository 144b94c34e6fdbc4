"""docker-compose.yml under Debian's Docker, on a throw-away machine with no registry."""

import shutil

import pytest
from harness import ROOT, wait_until
from harness.debian import IMAGES, package
from steps import FIRST_SANDBOX, Witness, inside, pids, sdk, traces, wait_until_serving

COMPOSE = "CUBICLE_BASE=local-debian docker-compose -f /srv/deploy/container/docker-compose.yml"
CUBECTL = "docker exec container_cubicle_1 cubectl"


@pytest.mark.slow
def test_compose_builds_and_runs_a_cluster(new_machine):
    machine = new_machine("engine")
    shutil.copytree(ROOT / "deploy/container", machine.path("/srv/deploy/container"))
    machine.run("mkdir -p /srv/build/packages")
    shutil.copy(package(), machine.path("/srv/build/packages"))
    shutil.copy(IMAGES / "slim.tar", machine.path("/srv"))
    machine.run(f"docker import /srv/slim.tar local-debian; {COMPOSE} up --detach")

    state = (
        "docker inspect --format '{{.State.Health.Status}} {{.RestartCount}}' container_cubicle_1"
    )
    wait_until(lambda: machine.output(state) != "starting 0", "its health check", interval=2)
    assert machine.output(state) == "healthy 0", machine.output(f"{COMPOSE} logs --tail 30")
    wait_until_serving(machine, CUBECTL)
    assert sdk(machine, FIRST_SANDBOX, CUBECTL).startswith("Linux ")
    assert "cubicle-api" in machine.output("docker exec container_cubicle_1 ls -l /var/lib/cubicle")
    assert "0" not in machine.output("ps -o uid= -C cube-api,cube-proxy,cube-scheduler").split()
    assert '"program":"cube-nodelet"' in machine.output(f"{COMPOSE} logs").replace(" ", "")

    witness, before = Witness(machine, CUBECTL), pids(machine, CUBECTL)["cube-nodelet"]
    machine.run(f"docker exec container_cubicle_1 sh -c 'kill -KILL {before}'")
    wait_until(lambda: pids(machine, CUBECTL).get("cube-nodelet", before) != before, interval=1)
    witness.assert_alive()

    inside(machine, witness.id, "echo kept >note", CUBECTL)
    machine.run(f"{CUBECTL} sandbox pause {witness.id}; {COMPOSE} down")
    assert traces(machine) == ""
    machine.run(f"{COMPOSE} up --detach")
    wait_until_serving(machine, CUBECTL)
    machine.run(f"{CUBECTL} sandbox resume {witness.id}")
    assert inside(machine, witness.id, "cat note", CUBECTL) == "kept"
