"""Root in a container is confined at least as it is by Docker's defaults. What those are was read
from moby/profiles (seccomp/default.json) and moby/moby (daemon/pkg/oci), as of June 2026."""

import base64
import json
import re
import socket
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from e2b import Sandbox
from harness import ROOT, scaled
from harness.envd import Envd
from harness.user import User

pytestmark = [pytest.mark.on_host, pytest.mark.only("container", "it shares the host's kernel")]


def constants(header, prefix):
    text = subprocess.check_output(["cc", "-E", "-dM", "-include", header, "-"], input=b"").decode()
    return {name: int(value) for name, value in re.findall(rf" {prefix}(\w+) (\d+)\n", text)}


CALLS = constants("asm/unistd.h", "__NR_")
CAPABILITIES = constants("linux/capability.h", "CAP_")

DOCKER_GRANTS = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW
    SETFCAP SETGID SETPCAP SETUID SYS_CHROOT""".split()
DOCKER_MASKS = """/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys
    /proc/latency_stats /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats
    /sys/devices/system/cpu/cpu[0-9]*/thermal_throttle /sys/devices/virtual/powercap
    /sys/firmware""".split()
DOCKER_PROTECTS = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger".split()
# Of the calls of Linux 6.1. Of the later ones it allows only these numbers.
DOCKER_REFUSES = """_sysctl acct add_key afs_syscall bpf clock_settime clone3 create_module
    delete_module fanotify_init finit_module fsconfig fsmount fsopen fspick get_kernel_syms
    get_mempolicy getpmsg init_module io_uring_enter io_uring_register io_uring_setup ioperm iopl
    kcmp kexec_file_load kexec_load keyctl lookup_dcookie mbind migrate_pages mount mount_setattr
    move_mount move_pages nfsservctl open_by_handle_at open_tree perf_event_open pidfd_getfd
    pivot_root process_madvise putpmsg query_module quotactl quotactl_fd reboot request_key security
    set_mempolicy set_mempolicy_home_node setdomainname sethostname setns settimeofday swapoff swapon
    sysfs syslog tuxcall umount2 unshare uselib userfaultfd ustat vhangup vserver""".split()
DOCKER_ALLOWS_LATER = {*range(451, 459), *range(462, 467)}

# The kernel reads only the lower half of each of these arguments.
UPPER_HALVES = [0, 1 << 32, 0xFFFFFFFF << 32]
NAMESPACE_FLAGS = [1 << bit for bit in (17, 25, 26, 27, 28, 29, 30)]
TYPING = [termios.TIOCSTI, termios.TIOCLINUX]

REFUSED = [[CALLS[name]] for name in DOCKER_REFUSES]
REFUSED += [[number] for number in range(451, 600) if number not in DOCKER_ALLOWS_LATER]
for upper in UPPER_HALVES:
    REFUSED += [[CALLS["clone"], upper | flag] for flag in NAMESPACE_FLAGS]
    REFUSED += [[CALLS["socket"], upper | int(kind)] for kind in (socket.AF_ALG, socket.AF_VSOCK)]
    REFUSED += [[CALLS["personality"], upper | 1 << bit] for bit in set(range(32)) - {3, 17}]
    REFUSED += [[CALLS["ioctl"], 0, upper | request] for request in TYPING]

NEEDED = [[CALLS["ptrace"]], [CALLS["clone"], 17], [CALLS["socket"], int(socket.AF_INET)]]
NEEDED += [[CALLS["personality"], kind] for kind in (0, 8, 0xFFFFFFFF)]
_near = {*range(0x5400, 0x5480), *(r ^ 1 << bit for r in TYPING for bit in range(16))}
NEEDED += [[CALLS["ioctl"], 0, request] for request in sorted(_near - set(TYPING))]
# TIOCGPTN as musl passes it, with its sign extended.
NEEDED += [[CALLS["ioctl"], 0, 0xFFFFFFFF80045430]]

PROBE = Path(__file__).with_name("walls_probe.py").read_text()
QUESTION = json.dumps(
    {
        "masked": DOCKER_MASKS,
        "read_only": [*DOCKER_PROTECTS, "/sys"],
        "requests": [*TYPING, termios.TCGETS],
        "calls": REFUSED + NEEDED,
    }
)


@pytest.fixture(
    scope="module", params=["node", pytest.param("cubectl run", marks=pytest.mark.slow)]
)
def seen(request):
    """What the probe finds as root in each kind of container."""
    if request.param == "node":
        request.getfixturevalue("cluster")
        with Sandbox.create(request_timeout=scaled(120)) as box:
            box.files.write("/probe", PROBE)
            box.files.write("/question", QUESTION)
            done = box.commands.run("python3 /probe </question", user="root", timeout=scaled(120))
    else:
        with User(sanitize=request.config.option.sanitize) as user:
            options = "--quiet", "--backend", "container", "--user", "root"
            done = user.run(
                "cubectl", "run", *options, "--", "python3", "-c", PROBE, input=QUESTION
            )
            assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["uid"] == 0
    return found


def test_the_probe_sees_no_wall_where_there_is_none():
    found = json.loads(
        subprocess.check_output([sys.executable, "-c", PROBE], input=QUESTION.encode())
    )
    if "Seccomp:\t0" in Path("/proc/self/status").read_text():
        assert found["passing"] == REFUSED + NEEDED
    assert termios.TIOCSTI in found["entries"]["x86-64"]
    assert found["capabilities"][1]["CapEff"] >> CAPABILITIES["SYS_ADMIN"] & 1


def test_no_process_has_a_capability_that_docker_withholds(seen):
    for sets in seen["capabilities"]:
        held = sets["CapBnd"] | sets["CapPrm"] | sets["CapInh"] | sets["CapAmb"]
        assert held and not held & ~sum(1 << CAPABILITIES[name] for name in DOCKER_GRANTS), sets


def test_root_cannot_get_into_the_agent_which_holds_the_hosts_connections(seen):
    agent, root = seen["capabilities"]
    assert seen["traced"] == [False, True]
    assert agent["CapPrm"] & ~(root["CapBnd"] | root["CapPrm"] | root["CapInh"])


# A lease on a program holds up whoever starts it, in execve.
STARTING_CHILD = """
import fcntl, pathlib, shutil, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open(shutil.copy("/bin/cat", "/tmp/held")) as program:
    fcntl.fcntl(program, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    print(flush=True)
    signal.sigwait([signal.SIGIO])
    for path in pathlib.Path("/proc").glob("[0-9]*/status"):
        fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
        if fields["Uid"].split()[0] != "0":
            print(fields["CapPrm"], fields["CapEff"])
"""


def test_a_command_cannot_be_traced_while_it_shares_the_agents_memory(cluster, sandbox):
    sandbox.files.write("/tmp/watch", STARTING_CHILD)
    watch = sandbox.commands.run("python3 /tmp/watch", user="root", background=True, timeout=0)
    next(iter(watch))
    request = {"process": {"cmd": "/tmp/held", "args": ["/proc/self/status"]}}
    with Envd(cluster, sandbox) as envd, envd.events("process.Process/Start", request) as events:
        pieces = [event.get("event", {}).get("data", {}).get("stdout", "") for event in events]
    permitted, effective = (int(word, 16) for word in watch.wait().stdout.split())
    assert permitted & 1 << CAPABILITIES["MKNOD"] and not effective
    assert f"CapPrm:\t{0:016}".encode() in b"".join(map(base64.b64decode, pieces))


def test_the_filter_refuses_all_that_dockers_does_and_typing_into_a_terminal(seen):
    assert [words for words in seen["passing"] if words in REFUSED] == []
    assert seen["passing"] == NEEDED


def test_the_32_bit_entries_are_closed(seen):
    assert seen["entries"] == {"x86-64": [termios.TCGETS], "i386": [], "x32": []}


def test_dockers_paths_are_masked_or_read_only(seen):
    assert "/proc/interrupts" in seen["masked"] and all(seen["masked"].values()), seen["masked"]
    assert "/proc/sys" in seen["read_only"] and all(seen["read_only"].values()), seen["read_only"]


def test_so_are_those_that_this_kernel_lacks():
    walls = json.loads((ROOT / "nodelet/container/spec.json").read_text())["linux"]
    assert set(DOCKER_MASKS) <= set(walls["maskedPaths"])
    assert set(DOCKER_PROTECTS) <= set(walls["readonlyPaths"])
