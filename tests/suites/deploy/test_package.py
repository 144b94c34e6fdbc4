"""The .deb on a machine that has systemd, an ext4 root, no network and no sight of the checkout."""

import re

import pytest
from harness import PROGRAMS, ROOT, wait_until
from steps import (
    FIRST_SANDBOX,
    Witness,
    all_replaced,
    findings,
    inside,
    pids,
    sdk,
    traces,
    wait_until_serving,
)

pytestmark = pytest.mark.slow

SETTINGS = "/etc/cubicle/cubicle.conf"


@pytest.fixture(scope="module")
def installed(new_module_machine):
    machine = new_module_machine()
    machine.install()
    return machine


@pytest.fixture
def machine(installed):
    """With its cluster up, and the settings that came with the package."""
    settings = installed.path(SETTINGS).read_text()
    installed.run("cubectl up")
    yield installed
    if installed.path(SETTINGS).read_text() != settings:
        installed.path(SETTINGS).write_text(settings)
        installed.run("systemctl restart cubicle.target")


def test_the_first_sandbox_runs_with_only_an_ext4_root(machine):
    assert not machine.path(ROOT).exists()
    assert machine.output("findmnt -rn -o TARGET,FSTYPE --real") == "/ ext4"
    assert sdk(machine, FIRST_SANDBOX).startswith("Linux ")
    assert [row for row in findings(machine).values() if row["status"] == "failure"] == []
    assert findings(machine)["boot"]["status"] == "ok"


def test_the_control_plane_is_unprivileged_and_confined(machine):
    running = pids(machine)
    users = {name: machine.output(f"ps -o user:20= {pid}") for name, pid in running.items()}
    assert users == {"cube-nodelet": "root"} | {
        f"cube-{name}": f"cubicle-{name}" for name in ("scheduler", "api", "proxy", "vswitch")
    }
    # systemd's own score, from 0 to 100, of how exposed a service is.
    for name, limit in {"scheduler": 20, "api": 20, "proxy": 20, "vswitch": 45}.items():
        machine.run(f"systemd-analyze security --threshold {limit} cube-{name}")
    said = machine.run(
        "cd /usr/lib/systemd/system; systemd-analyze verify --man=no cub*.{service,t*}"
    )
    assert said.stderr == ""


def test_the_units_leave_sandboxes_all_that_they_may_do(machine):
    (volume,) = machine.output("cubectl volume create shared").split()
    machine.run(
        "mkdir -p /srv/app; cd /srv/app; printf 'FROM template:base\\nRUN echo built >/tmp/mark' >Dockerfile\n"
        "cubectl template build app"
    )
    program = f"""from e2b import Sandbox, Volume
Volume.connect("{volume}").write_file("/note", "kept")
with Sandbox.create("app", volume_mounts={{"/data": "shared"}}) as s:
    print(s.commands.run("cat /tmp/mark /data/note; sudo id -u; ip -4 route | cut -c-7").stdout)"""
    assert sdk(machine, program).split()[:3] == ["built", "kept0", "default"]
    assert "no network" not in machine.output("journalctl -u cube-vswitch")
    assert machine.output("systemctl --failed --no-legend") == ""


def test_no_restart_or_crash_ends_a_sandbox(machine):
    witness = Witness(machine)
    for program in PROGRAMS:
        before = pids(machine)[program]
        machine.run(f"systemctl restart {program}")
        assert (restarted := pids(machine)[program]) != before
        machine.run(f"kill -KILL {restarted}")
        wait_until(lambda p=program, old=restarted: pids(machine).get(p, old) != old, interval=0.3)
        witness.assert_alive()
    before = pids(machine)
    machine.run("systemctl restart cubicle.target")
    assert all_replaced(before, pids(machine))
    witness.assert_alive()


def test_a_reload_takes_up_a_certificate_that_root_put_there(machine):
    before = pids(machine)
    machine.run(
        "cd /var/lib/cubicle/tls; umask 077; rm server.*\n"
        "openssl req -x509 -newkey ed25519 -nodes -keyout server.key -out server.pem -subj /CN=own"
    )
    assert findings(machine)["accounts"]["status"] == "failure"
    machine.run("systemctl reload cube-api cube-proxy")
    served = "openssl s_client -connect 127.0.0.1:{} 2>/dev/null </dev/null | grep ^subject"
    assert [machine.output(served.format(port)) for port in (8472, 8473)] == [
        "subject=CN = own"
    ] * 2
    machine.run("rm /var/lib/cubicle/tls/server.*; systemctl start cubicle-renew")
    assert "own" not in machine.output(served.format(8472))
    assert pids(machine) == before


def test_the_gateway_may_listen_on_port_443(machine):
    machine.path(SETTINGS).write_text("[api]\nlisten_tls = 127.0.0.1:443\n")
    machine.run("systemctl restart cube-api")
    assert "cube-api" in machine.output("ss -Hltnp sport = 443")


def test_a_bad_setting_is_named_and_nothing_starts(machine):
    machine.run("cubectl down")
    assert (pids(machine), traces(machine)) == ({}, "")
    machine.path(SETTINGS).write_text("[proxy]\n\nmax_connections = many\n")
    named = 'cubicle.conf:3: max_connections: "many"'
    assert named in machine.run("cubectl up", check=False).stderr
    machine.run("systemctl start cubicle.target", check=False)
    assert pids(machine) == {}
    assert named in machine.output("journalctl -u cubicle-prepare")
    assert named in findings(machine)["settings"]["detail"]


def test_up_sends_options_to_the_file_that_systemd_reads(machine):
    assert SETTINGS in machine.run("cubectl up --port 9000", check=False).stderr


def test_manuals_and_completion_come_with_it(installed):
    assert "doctor" in installed.output("zcat /usr/share/man/man1/cubectl*.1.gz")
    completion = ". /usr/share/bash-completion/completions/cubectl; complete -p cubectl"
    assert installed.output(completion).endswith(" cubectl")
    assert installed.output("dpkg --verify cubicle") == ""


def test_an_upgrade_replaces_every_daemon_and_ends_no_sandbox(new_machine, newer_package):
    machine = new_machine()
    machine.install()
    machine.run(f"echo 'pool = 1' >>{SETTINGS}; cubectl up")
    witness, before = Witness(machine), pids(machine)
    machine.install(newer_package)
    assert all_replaced(before, pids(machine))
    witness.assert_alive()
    assert machine.path(SETTINGS).read_text().endswith("pool = 1\n")
    assert findings(machine)["daemons"]["status"] == findings(machine)["sandbox"]["status"] == "ok"


@pytest.mark.parametrize("how", ["shutdown", "power cut"])
def test_all_returns_after_a_reboot(machine, how):
    name = re.sub(r"\W", "", how)
    volume = machine.output(f"cubectl volume create {name}")
    machine.run(
        f"mkdir /srv/{name}; cd /srv/{name}; printf 'FROM template:base\\nRUN echo built >/tmp/mark' >Dockerfile\n"
        f"cubectl template build {name}"
    )
    program = f"""from e2b import Sandbox, Volume
Volume.connect("{volume}").write_file("/note", "kept\\n")
s = Sandbox.create("{name}", volume_mounts={{"/data": "{name}"}}, timeout=3600)
s.files.write("own", "written\\n")
s.pause()
print(s.sandbox_id)"""
    paused = sdk(machine, program)
    running = machine.output("cubectl sandbox create --timeout 3600")
    if how == "shutdown":
        machine.reboot()
    else:
        machine.cut_power()
        machine.boot()

    wait_until_serving(machine)
    machine.run(f"cubectl sandbox resume {paused}")
    assert inside(machine, paused, "cat /tmp/mark /data/note own") == "built\nkept\nwritten"
    assert (
        inside(machine, machine.output(f"cubectl sandbox create {name}"), "cat /tmp/mark")
        == "built"
    )
    wait_until(lambda: running not in machine.output("cubectl sandbox list"), interval=0.5)


def test_a_backup_is_restored_as_the_manual_says(machine):
    machine.run(
        """cubectl team create before; systemctl is-active cubicle-backup.timer
        systemctl start cubicle-backup
        cubectl team create after
        systemctl stop cube-scheduler
        cubectl restore /var/backups/cubicle-?.tar.zst --replace
        cubectl up
        cubectl node prune local"""
    )
    teams = machine.output("cubectl team list")
    assert "before" in teams and "after" not in teams
    assert findings(machine)["accounts"]["status"] == findings(machine)["sandbox"]["status"] == "ok"


def test_a_cluster_that_was_taken_down_stays_down(machine):
    machine.run("cubectl down")
    machine.reboot()
    assert pids(machine) == {}
    machine.run("systemctl start cubicle.target")
    assert findings(machine)["boot"]["status"] == "warning"
    machine.run("cubectl up")
    assert findings(machine)["boot"]["status"] == "ok"


def test_remove_keeps_the_data_and_purge_leaves_nothing(new_machine):
    machine = new_machine()
    assert "cubectl up" in machine.install().stdout and pids(machine) == {}
    machine.run("cubectl up; cubectl volume create kept; cubectl sandbox create")
    assert traces(machine)
    machine.run("apt-get -qq remove cubicle")
    assert traces(machine) == ""

    machine.install()
    machine.run("cubectl up")
    assert "kept" in machine.output("cubectl volume list")
    machine.run("apt-get -qq purge cubicle")
    assert traces(machine) == ""
    assert (
        machine.output("find / -xdev -name 'cubicle*' -o -name 'cube-*' -o -name 'cubectl*'") == ""
    )


def test_the_tests_own_packages_start_no_server(new_machine):
    machine = new_machine()
    machine.run("mkdir -p /srv/packages")
    for name in "install-packages", "packages/services":
        machine.path(f"/srv/{name}").write_bytes((ROOT / "deploy" / name).read_bytes())
    machine.path("/srv/packages/some-tools.txt").write_text("nginx\ndocker-registry\n")
    listening = machine.output("ss -Hltn")
    machine.run("bash /srv/install-packages some; nginx -v; docker-registry --version")
    machine.reboot()
    assert machine.output("ss -Hltn").split().count("LISTEN") == listening.split().count("LISTEN")
