"""QEMU's microvm machine as a peer, with our kernel and base image."""

import functools
import json
import os
import socket
import subprocess
import tempfile
import time

from harness.cluster import ROOT

MICROVM = (
    "qemu-system-x86_64 -accel kvm -cpu host -smp 2"
    " -M microvm,acpi=off,auto-kernel-cmdline=off,x-option-roms=off,pit=off,pic=off,rtc=off"
    " -nodefaults -no-user-config -display none -no-reboot -serial stdio"
)
KERNEL_ARGUMENTS = "console=ttyS0 quiet no_timer_check tsc=reliable reboot=t panic=-1"
# With no agent and no writable layer: a shell that runs the command for each line of input.
LOOP = "while /bin/true; do echo DONE; read line; done"


@functools.cache
def built(*recipe):
    return subprocess.check_output([ROOT / recipe[0], *recipe[1:]], text=True).strip()


class Qemu:
    """One process. The machine has no pmem, so the image is a disk.

    With a `folder`, memory is a file there, which a snapshot leaves out and a restore maps
    copy-on-write. That is QEMU's quickest restore."""

    def __init__(self, memory_mb, folder=None):
        self._memory_mb, self._folder = memory_mb, folder
        self._kernel = built("guest/kernel/build")
        self._image = built("guest/templates/build", "base") + "/0.erofs"
        self._monitor, self._theirs = socket.socketpair()
        self._replies = self._monitor.makefile()
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.communicate()
        self._replies.close()
        self._monitor.close()

    def _start(self, arguments, share, fds=()):
        command = (
            f"{MICROVM} -m {self._memory_mb}"
            f" -chardev socket,id=qmp,fd={self._theirs.fileno()} -mon qmp,mode=control"
            " -device virtio-blk-device,drive=root,bus=virtio-mmio-bus.0"
        ).split() + ["-drive", f"id=root,if=none,format=raw,readonly=on,file={self._image}"]
        if self._folder:
            backend = f"memory-backend-file,id=ram,size={self._memory_mb}M,share={share}"
            command += ["-M", "memory-backend=ram"]
            command += ["-object", f"{backend},mem-path={self._folder}/memory"]
        with self._theirs:
            self.process = subprocess.Popen(
                command + arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[self._theirs.fileno(), *fds],
            )

    def _await_done(self):
        console = []
        for line in self.process.stdout:
            if line.strip() == b"DONE":
                return
            console.append(line)
        raise AssertionError(f"QEMU's guest ended: {console[-20:]}")

    def run_again(self):
        os.write(self.process.stdin.fileno(), b"\n")
        self._await_done()

    def boot_ms(self, first=":"):
        """Boots to the result of /bin/true. `first` is a script to run before that."""
        line = (
            f"{KERNEL_ARGUMENTS} root=/dev/vda virtio_mmio.device=512@0xfeb00000:5"
            f' rootfstype=erofs init=/bin/sh -- -c "{first}; {LOOP}"'
        )
        began = time.perf_counter()
        self._start(["-kernel", self._kernel, "-append", line], "on")
        self._await_done()
        elapsed = (time.perf_counter() - began) * 1000
        self._prepare_to_migrate()
        self.call("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        return elapsed

    def restore_ms(self):
        """Restores the folder's snapshot, and runs /bin/true."""
        with open(f"{self._folder}/state") as state:
            began = time.perf_counter()
            self._start(["-incoming", "defer"], "off", [state.fileno()])
            self._prepare_to_migrate()
            self.call("migrate-incoming", uri=f"fd:{state.fileno()}")
            self._await_migration()
            self.call("cont")
            self.run_again()
            return (time.perf_counter() - began) * 1000

    def call(self, command, fds=(), **arguments):
        request = json.dumps({"execute": command, "arguments": arguments}).encode()
        socket.send_fds(self._monitor, [request], fds)
        return self._await("return")

    def _await(self, key):
        while key not in (reply := json.loads(self._replies.readline())):
            assert "error" not in reply, reply
            self._status = reply.get("data", {}).get("status", self._status)
        return reply[key]

    def _prepare_to_migrate(self):
        self._status = None
        names = ["events", "x-ignore-shared"] if self._folder else ["events"]
        self.call("qmp_capabilities")
        self.call(
            "migrate-set-capabilities",
            capabilities=[{"capability": name, "state": True} for name in names],
        )

    def _await_migration(self):
        while self._status != "completed":
            assert self._status != "failed"
            self._status = self._await("data").get("status")
        self._status = None

    def _save(self, file):
        self.call("getfd", [file.fileno()], fdname="state")
        began = time.perf_counter()
        self.call("stop")
        self.call("migrate", uri="fd:state")
        self._await_migration()
        os.fdatasync(file)
        return (time.perf_counter() - began) * 1000

    def save_ms(self):
        """The time to stop the guest and have its state safely in a file. It then goes on."""
        with tempfile.TemporaryFile() as file:
            elapsed = self._save(file)
        self.call("cont")
        return elapsed

    def save_to_folder(self):
        with open(f"{self._folder}/state", "w") as file:
            self._save(file)
