"""An ordinary user of an installed Cubicle. The account and its subordinate ids exist only in a
mount namespace of its own, where the tests' cache is the one that a package would fill."""

import contextlib
import ctypes
import functools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from . import images
from .cluster import ROOT
from .waiting import scaled, wait_until

UID, KVM_GID = 61234, 61235
SUBORDINATE = range(7_000_000, 7_065_536)
CONTROLLERS = ["freezer", "memory", "cpu", "cpuacct", "pids"]
_CGROUPS = Path("/sys/fs/cgroup")
_libc = ctypes.CDLL(None, use_errno=True)

_ENTER = """
if [ -f "$1/disk" ]; then
    mkdir "$1/root"
    mount -o loop "$1/disk" "$1/root"
    for path in /proc /sys /dev; do mount --rbind $path "$1/root$path"; done
    mkdir -p "$1/root$1"
    mount --bind "$1" "$1/root$1"
    cd "$1/root"
    pivot_root . mnt
    umount --lazy /mnt
else
    mount -t tmpfs cache /var/cache
    mkdir /var/cache/cubicle
    mount --bind -o ro "$CUBE_CACHE" /var/cache/cubicle
fi
for file in passwd subuid subgid; do mount --bind "$1/etc/$file" /etc/$file; done
if [ "$2" = microvm ]; then
    mknod -m 660 /var/cache/kvm c 10 232
    chgrp "$3" /var/cache/kvm
else
    touch /var/cache/kvm
fi
[ ! -e /dev/kvm ] || mount --bind /var/cache/kvm /dev/kvm
echo ready
exec cat
"""


class User:
    """As a context, it is there and then gone. Only with `microvm` may it open /dev/kvm."""

    def __init__(self, backend="container", sanitize=False):
        self.backend, self._sanitize = backend, sanitize
        self._undo = contextlib.ExitStack()

    def __enter__(self):
        with self._undo:
            self.folder = Path(self._undo.enter_context(tempfile.TemporaryDirectory(prefix="u-")))
            self.folder.chmod(0o755)
            self.prefix, self.home = self.folder / "usr", self.folder / "home"
            self.store = self.home / ".local/share/cubicle/embedded"
            self.own(self.home, 0o700)
            self._set_environment()
            self.install()
            self._make_account()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_):
        findings = [path.read_text() for path in self._findings.iterdir()]
        self._undo.close()
        assert not findings, findings[0]

    def install(self):
        """Fills `prefix`. If this also leaves the file `disk` in `folder`, that is the user's root."""
        command = subprocess.check_output(["ninja", "-t", "commands", "-s", "install"], cwd=ROOT)
        places = {"DESTDIR": str(self.folder), "PREFIX": "/usr"}
        subprocess.run(["sh", "-ec", command], cwd=ROOT, env=os.environ | places, check=True)
        if self._sanitize:
            shutil.copytree(ROOT / "build/sanitize/bin", self.prefix / "bin", dirs_exist_ok=True)
        self.env["PATH"] = f"{self.prefix}/bin:/usr/bin:/bin"
        self.env["LD_LIBRARY_PATH"] = f"{self.prefix}/lib"

    def _set_environment(self):
        self._findings = self.own(self.folder / "findings", 0o777)
        report = f"log_path={self._findings}/report"
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/bin:/bin",
            "CUBE_TIME_SCALE": str(scaled(1)),
            "ASAN_OPTIONS": report,
            "UBSAN_OPTIONS": report,
        }

    def _make_account(self):
        self.etc = self.folder / "etc"
        self.etc.mkdir(exist_ok=True)
        account = f"tester:x:{UID}:{UID}::{self.home}:/bin/sh\n"
        (self.etc / "passwd").write_text(Path("/etc/passwd").read_text() + account)
        for table in ("subuid", "subgid"):
            (self.etc / table).write_text(f"tester:{SUBORDINATE[0]}:{len(SUBORDINATE)}\n")
        words = ["unshare", "--mount", "sh", "-ec", _ENTER, "-", self.folder, self.backend]
        keeper = subprocess.Popen(
            [*words, str(KVM_GID)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._undo.enter_context(keeper)
        assert keeper.stdout.readline() == b"ready\n"
        self._mounts = self._undo.enter_context(open(f"/proc/{keeper.pid}/ns/mnt"))

    def archive(self, name, *layers, **settings):
        """An OCI archive of BusyBox under those layers."""
        image = images.Image(images.busybox_layer(), *layers, **settings)
        layout = image.write(self.folder / name)
        return shutil.make_archive(layout, "tar", layout)

    def own(self, folder, mode=0o755):
        """Makes a folder that is the user's."""
        folder.mkdir()
        folder.chmod(mode)
        os.chown(folder, UID, UID)
        return folder

    @functools.cached_property
    def groups(self):
        """Control groups that are delegated to the user, as the files by which one joins them."""
        name = f"cubicle-test-{self.folder.name}"
        if (_CGROUPS / "cgroup.controllers").exists():
            tops = [_CGROUPS / name]
            tops[0].mkdir()
            for group in (_CGROUPS, tops[0]):
                (group / "cgroup.subtree_control").write_text("+cpu +memory +pids")
            joined = [self.own(tops[0] / "shell")]
        else:
            lines = Path("/proc/self/cgroup").read_text().splitlines()
            ours = {c: line.split(":")[2] for line in lines for c in line.split(":")[1].split(",")}
            tops = joined = list(
                {(_CGROUPS / c / ours[c][1:]).resolve() / name for c in CONTROLLERS}
            )
            for top in tops:
                top.mkdir()
        for top in tops:
            self._undo.callback(wait_until, functools.partial(_remove_groups, top))
            for path in (top, top / "cgroup.procs"):
                os.chown(path, UID, UID)
        return [group / "cgroup.procs" for group in joined]

    def start(self, *command, env=None, delegated=False, before=None, **options):
        """A Popen. `before` runs in the child while that is still root."""
        doors = self.groups if delegated else []

        def become():
            # Tests that a script starts in the background inherit these as ignored.
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)
            for door in doors:
                door.write_text("0")
            assert _libc.setns(self._mounts.fileno(), 0) == 0
            if before:
                before()
            os.chdir(self.home)
            os.setgroups([KVM_GID])
            os.setgid(UID)
            os.setuid(UID)

        piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [str(word) for word in command],
            env=self.env | {name: str(value) for name, value in (env or {}).items()},
            preexec_fn=become,
            **{"text": True} | piped | options,
        )

    def run(self, *command, input=None, **options):
        with self.start(*command, **options) as process:
            try:
                output, errors = process.communicate(input, timeout=scaled(240))
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def processes(self):
        """The name and real user id of each live process of the user's or of a subordinate id."""
        found = {}
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                fields = dict(line.split(":\t", 1) for line in status.read_text().splitlines())
                uid = int(fields["Uid"].split()[0])
                if fields["State"][0] != "Z" and (uid == UID or uid in SUBORDINATE):
                    found[int(status.parent.name)] = (fields["Name"], uid)
        return found


def _remove_groups(top):
    with contextlib.suppress(OSError):
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
    return not top.exists()
