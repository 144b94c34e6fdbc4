"""Throw-away Debian machines: a real systemd on an ext4 root of its own, in namespaces.

They see nothing of this machine's files, cannot change its kernel's settings, and reach only each
other and the test. tests/suites/deploy/prepare makes their images and the package.
"""

import contextlib
import functools
import itertools
import os
import shlex
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from .host import ROOT
from .waiting import scaled, wait_until

IMAGES = Path(os.environ.get("CUBE_CACHE", "")) / "machines"
_BRIDGE = "machines"
_numbers = itertools.count(2)
_WITHHELD = "-sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-wake_alarm,-audit_control"
_CONFINE = ["setpriv", "--bounding-set", _WITHHELD]
_DEVICES = "null zero full random urandom tty fuse loop-control net/tun".split()
# Without one of these flags, a /dev/kvm is not ordinary KVM.
if {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()) and os.path.exists("/dev/kvm"):
    _DEVICES.append("kvm")
_LOOP_DEVICES = 1024


def package():
    (found,) = (ROOT / "build/packages").glob("cubicle_*_amd64.deb")
    return found


def _host(*command):
    subprocess.run([*map(str, command)], check=True)


@functools.cache
def _make_bridge():
    _host("ip", "link", "add", _BRIDGE, "up", "type", "bridge")
    _host("ip", "address", "add", "10.99.0.1/24", "dev", _BRIDGE)


def _own_cgroups():
    """The folder of each hierarchy in which the test may make groups."""
    top = Path("/sys/fs/cgroup")
    if (top / "cgroup.controllers").exists():
        (top / "cgroup.subtree_control").write_text("+cpu +memory +pids")
        return [top]
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    folders = [top / (name.removeprefix("name=") or "unified") / own[1:] for _, name, own in rows]
    return [folder for folder in folders if folder.exists()]


class DebianMachine:
    """As a context, it is booted and then gone. `image` is "host", or "engine" for Docker."""

    def __init__(self, image="host"):
        assert os.environ.get("CUBE_TEST_ENCLOSED"), "use tests/suite"
        number = next(_numbers)
        self.name, self.address = f"machine{number}", f"10.99.0.{number}"
        self._image = IMAGES / f"{image}.img"
        self._folder = Path(tempfile.mkdtemp(prefix="cubicle-machine-"))
        self._cgroups = [parent / self._folder.name for parent in _own_cgroups()]
        self._process = None

    def __enter__(self):
        try:
            _host("cp", "--sparse=auto", self._image, self._folder / "disk")
            self._make_devices()
            self.boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.cut_power()
        shutil.rmtree(self._folder)

    def _make_devices(self):
        devices = self._folder / "dev"
        (devices / "net").mkdir(parents=True)
        for name in _DEVICES:
            os.mknod(devices / name, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
            (devices / name).chmod(0o600 if name == "loop-control" else 0o666)
        step = os.minor(os.stat("/dev/loop1").st_rdev) if os.path.exists("/dev/loop1") else 1
        for number in range(_LOOP_DEVICES):
            os.mknod(devices / f"loop{number}", stat.S_IFBLK | 0o600, os.makedev(7, number * step))

    def _connect(self):
        _make_bridge()
        _host("ip", "netns", "add", self.name)
        _host(*f"ip link add {self.name} up master {_BRIDGE} type veth".split(),
              *f"peer name eth0 netns {self.name}".split())  # fmt: skip
        _host("ip", "-n", self.name, "address", "add", f"{self.address}/24", "dev", "eth0")
        _host("ip", "-n", self.name, "link", "set", "eth0", "up")

    def _in_cgroups(self, command):
        # On v2, only a group with no children can hold a process.
        groups = [g / "init.scope" if (g / "init.scope").exists() else g for g in self._cgroups]
        joins = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups)
        return ["sh", "-ec", joins + 'exec "$@"', "-", *map(str, command)]

    def boot(self):
        self._connect()
        for group in self._cgroups:
            group.mkdir()
            for name in "cpuset.cpus", "cpuset.mems":
                if (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
        command = ["nsenter", f"--net=/run/netns/{self.name}", "unshare", "--mount", "--pid"]
        command += ["--uts", "--ipc", "--fork", "--kill-child"]
        boot = [Path(__file__).with_name("debian-boot"), self._folder, self.name]
        command += self._in_cgroups(["unshare", "--cgroup", *_CONFINE, *boot])
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")

        def systemd_pid():
            assert self._process.poll() is None, "the machine did not boot"
            with contextlib.suppress(OSError, ValueError):
                pid = int(children.read_text())
                return os.path.exists(f"/proc/{pid}/root/run/systemd/private") and (
                    os.path.exists(f"/proc/{pid}/root/run/host/booted") and pid
                )

        self._pid = wait_until(systemd_pid, "systemd")
        self.run("systemctl is-system-running --wait", check=False)

    def cut_power(self):
        """Ends every process at once, and forgets all that is not on the disk."""
        for group in self._cgroups:
            for state in group.rglob("freezer.state"):
                with contextlib.suppress(OSError):
                    state.write_text("THAWED")
        if self._process:
            self._process.kill()
            self._process.wait()
        wait_until(self._remove_cgroups, "the machine's processes to end")
        if os.path.exists(f"/run/netns/{self.name}"):
            _host("ip", "link", "delete", self.name)
            _host("ip", "netns", "delete", self.name)

    def _remove_cgroups(self):
        for group in self._cgroups:
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        return not any(group.exists() for group in self._cgroups)

    def _power_off(self):
        self.run("systemctl poweroff", check=False)
        # Less than systemd would wait for a process that does not end.
        self._process.wait(scaled(80))
        self.cut_power()

    def reboot(self):
        self._power_off()
        self.boot()

    def save_disk(self, path):
        """Shuts it down for good, and moves the image of its root to `path`."""
        self._power_off()
        shutil.move(self._folder / "disk", path)

    def command(self, script, user="root"):
        """What runs a shell script there, for a test that starts it itself."""
        home = "/root" if user == "root" else f"/home/{user}"
        command = ["nsenter", "--all", "--root", "--wd", "--target", self._pid, *_CONFINE]
        command += ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        command += ["env", "-i", f"HOME={home}", f"USER={user}", "PATH=/usr/sbin:/usr/bin"]
        command += ["DEBIAN_FRONTEND=noninteractive", f"CUBE_TIME_SCALE={scaled(1)}"]
        return self._in_cgroups([*command, "bash", "-ec", script])

    def run(self, script, user="root", check=True, **options):
        """Runs a shell script there, and returns the finished process with its output as text."""
        options = {"text": True, "timeout": scaled(600), "input": ""} | options
        done = subprocess.run(self.command(script, user), capture_output=True, **options)
        assert not check or done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done

    def output(self, script, user="root"):
        return self.run(script, user).stdout.strip()

    def path(self, path):
        """A file there, as the test can open it. Absolute links on the way do not work."""
        return Path(f"/proc/{self._pid}/root{path}")

    def install(self, deb=None):
        deb = deb or package()
        shutil.copy(deb, self.path("/var/tmp"))
        there = shlex.quote(f"/var/tmp/{deb.name}")
        return self.run(f"apt-get -qq install --no-install-recommends {there} && rm {there}")

    def journal(self):
        return self.run("journalctl -n 60 --no-pager -o cat | cut -c1-300", check=False).stdout
