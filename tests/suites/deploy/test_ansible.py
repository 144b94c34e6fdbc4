"""The playbook, over SSH, on three throw-away machines."""

import json
import os
import re
import subprocess

import pytest
from harness import ROOT, scaled
from harness.debian import package
from steps import FIRST_SANDBOX, Witness, all_replaced, pids, sdk


def write_inventory(folder, control, members):
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for machine in control, *members.values():
        machine.run(
            "mkdir -p /root/.ssh; cat >/root/.ssh/authorized_keys",
            input=key.with_suffix(".pub").read_text(),
        )
    hosts = {name: {"ansible_host": machine.address} for name, machine in members.items()}
    hosts["edge"]["cubicle_roles"] = ["gateway", "proxy"]
    inventory = {
        "cubicle_control": {"hosts": {"control": {"ansible_host": control.address}}},
        "cubicle_members": {"hosts": hosts},
        "all": {
            "vars": {
                "ansible_user": "root",
                "ansible_ssh_private_key_file": str(key),
                "ansible_ssh_common_args": f"-F none -o UserKnownHostsFile={folder}/known -o StrictHostKeyChecking=accept-new",
                "ansible_python_interpreter": "/usr/bin/python3",
                "cubicle_update_apt_cache": False,
            }
        },
    }
    (folder / "inventory.json").write_text(json.dumps(inventory))


def play(folder, fails=False, **variables):
    """Returns what it printed, and how many tasks changed each machine."""
    command = ["ansible-playbook", "-i", folder / "inventory.json", "-e", json.dumps(variables)]
    env = os.environ | {"ANSIBLE_HOME": str(folder), "ANSIBLE_PIPELINING": "1", "LC_ALL": "C.UTF-8"}
    done = subprocess.run(
        [*command, ROOT / "deploy/ansible/site.yml"],
        env=env,
        input="",
        capture_output=True,
        text=True,
        timeout=scaled(1200),
    )
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    recap = re.findall(r"^(\w+) +: ok=\d+ +changed=(\d+)", done.stdout, re.MULTILINE)
    return done.stdout, {name: int(count) for name, count in recap}


def witness_not_on(control, node):
    control.run(f"cubectl node cordon {node}")
    witness = Witness(control)
    control.run(f"cubectl node uncordon {node}")
    return witness


@pytest.mark.slow
def test_install_repeat_reconfigure_and_upgrade(new_machine, newer_package, tmp_path):
    machines = control, node, edge = new_machine(), new_machine(), new_machine()
    write_inventory(tmp_path, control, {"node": node, "edge": edge})

    assert all(play(tmp_path)[1].values())
    assert set(pids(node)) == {"cube-nodelet", "cube-vswitch"}
    assert set(pids(edge)) == {"cube-api", "cube-proxy"}
    assert sdk(control, FIRST_SANDBOX).startswith("Linux ")
    assert node.output("sysctl -n net.ipv4.ip_forward") == "1"
    witnesses = [witness_not_on(control, name) for name in ("local", "node")]
    assert node.output("ls /var/lib/cubicle/node/sandboxes") == witnesses[0].id
    key = control.output("cat /var/lib/cubicle/admin.key")
    at_edge = (
        f"E2B_API_KEY={key} E2B_API_URL=http://127.0.0.1:8470 E2B_SANDBOX_URL=http://127.0.0.1:8471"
    )
    witnesses.append(Witness(edge, f"{at_edge} cubectl"))
    before = [pids(machine) for machine in machines]

    assert play(tmp_path)[1] == {"control": 0, "node": 0, "edge": 0}
    said, changed = play(tmp_path, fails=True, cubicle_settings={"node": {"pool": "many"}})
    assert "pool: " in said and changed == {"control": 0}
    assert [pids(machine) for machine in machines] == before

    settings = {"node": {"pool": 1}, "network": {"allow": ["192.0.2.0/24", "198.51.100.7"]}}
    request = "openssl req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.pem -subj /CN=own"
    request += " -addext subjectAltName=DNS:*.cubicle.localhost"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = {
        "cubicle_tls_certificate": f"{tmp_path}/tls.pem",
        "cubicle_tls_key": f"{tmp_path}/tls.key",
    }
    play(tmp_path, cubicle_package=str(newer_package), cubicle_settings=settings, **tls)
    assert "CN = own" in edge.output("openssl s_client -connect 127.0.0.1:8473 </dev/null")
    for machine, old in zip(machines, before, strict=True):
        version = machine.output("dpkg-query -W -f '${Version}' cubicle")
        assert version in newer_package.name and version not in package().name
        assert all_replaced(old, pids(machine))
        assert machine.run("cubectl doctor", check=False).returncode == 0
    for witness in witnesses:
        witness.assert_alive()
