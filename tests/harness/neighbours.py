"""Sandboxes that behave badly, each as fast as it can."""

import contextlib
import subprocess

from e2b import Sandbox

from .waiting import scaled, wait_until

# Each adds a byte to this file whenever it has done its kind of harm once more.
TALLY = "/dev/shm/tally"
MARK = f"echo >>{TALLY}"
FLOOD = f"while yes | head -c {max(8 // scaled(1), 1)}M; do {MARK}; done"

SCRIPTS = {
    # Unlike the shell's, this one never sleeps. A mark is about ten refusals.
    "fork bomb": f"""exec perl -e 'open TALLY, ">>{TALLY}"; $end = time + {scaled(60)};
        while (time < $end) {{ defined fork or rand() > 0.1 or syswrite TALLY, "." }}'""",
    "memory hog": f"while :; do tail /dev/zero; [ $? != 137 ] || {MARK}; done 2>/dev/null",
    # Most of the disk is taken without being written, which spares the host's.
    "full disk": f"""
        fallocate -l $(($(df --output=avail . | tail -1) - 16384))K taken
        while :; do cat /dev/zero 2>&1 >rest | grep -q 'No space' && {MARK}; done""",
    "output flood, read": FLOOD,
    "output flood, unread": FLOOD,
    # Large writes, to more than the sandbox can cache, and small ones that bypass the cache.
    "I/O storm": f"""
        write() {{ dd if=/dev/zero status=none conv=notrunc,fsync "$@" && {MARK}; }}
        for first in 0 384; do
            while :; do
                for at in $(seq $first 8 $((first + 383))); do write of=large bs=1M count=8 seek=$at; done
            done &
        done
        for name in a b; do while write of=$name bs=4K count=256 oflag=direct,dsync; do :; done & done
        wait""",
}


class Neighbour:
    """A sandbox of its own, which misbehaves while this is a context and is then killed."""

    def __init__(self, cluster, kind):
        self._cluster, self._kind = cluster, kind
        self.box = Sandbox.create(timeout=scaled(120), request_timeout=scaled(120))
        self.box.commands.run(f": >{TALLY}", timeout=scaled(60), request_timeout=scaled(60))

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self.box.kill, request_timeout=scaled(120))
            script = SCRIPTS[self._kind]
            if self._kind.endswith(", read"):
                words = ["sandbox", "exec", self.box.sandbox_id, "--", "bash", "-c", script]
                self._reader = subprocess.Popen(
                    [self._cluster.bin / "cubectl", *words],
                    env=self._cluster.env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                )
                stack.enter_context(self._reader)
                stack.callback(self._reader.kill)
            else:
                self._reader = None
                self.box.commands.run(
                    script, background=True, timeout=0, request_timeout=scaled(120)
                ).disconnect()
            self.await_harm()
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def harm(self):
        """How often it has done it. The agent answers this with no new process."""
        assert not self._reader or self._reader.poll() is None, "the output is no longer read"
        return self.box.files.get_info(TALLY, request_timeout=scaled(120)).size

    def await_harm(self):
        before = self.harm()
        wait_until(lambda: self.harm() > before, f"the {self._kind} to be at work")

    def stop(self):
        """As its user would."""
        for command in self.box.commands.list(request_timeout=scaled(120)):
            self.box.commands.kill(command.pid, request_timeout=scaled(120))
