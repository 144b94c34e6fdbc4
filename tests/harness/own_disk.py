"""A cluster whose home is an ext4 disk of its own, which a test can fill, or cut the power of."""

import contextlib

from .cluster import PROGRAMS, Cluster
from .waiting import wait_until

# EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH: from now on nothing reaches the device.
SHUT_DOWN = "import fcntl, os; fcntl.ioctl(os.open('.', 0), 0x8004587D, bytes([2, 0, 0, 0]))"


class OwnDiskCluster(Cluster):
    def __enter__(self):
        self._work = self.shell("mktemp -d").strip()
        # With so rare a commit, only a sync makes anything durable.
        self._mount = f'mount -o loop,commit=600,noinit_itable {self._work}/disk "$CUBE_HOME"'
        self.shell(
            f"""
            cd {self._work}; mkdir beneath; mount --bind --make-private "$CUBE_HOME" beneath
            mkfs.ext4 -q -m 0 -N 8192 -J size=16 -E nodiscard,lazy_journal_init disk 4G
            {self._mount}; chmod 711 "$CUBE_HOME"
            """
        )
        return super().__enter__()

    def ctl(self, *arguments, **options):
        done = super().ctl(*arguments, **options)
        if arguments[0] == "up":
            self._show("admin.key run/cluster.json tls")
        elif arguments[0] == "down":
            self._show("log")
            self._unmount()
        return done

    def log_tails(self, lines=12):
        self._show("log")
        return super().log_tails(lines)

    def destroy(self):
        try:
            super().destroy()
        finally:
            self.shell(f"umount -l {self._work}/beneath || true; rm -r {self._work}")

    def _show(self, names):
        """A test outside the lab sees the folder beneath the mount, so that gets copies."""
        self.shell(f'cd "$CUBE_HOME"; cp -r --parents {names} {self._work}/beneath', check=False)

    def _unmount(self):
        self.shell('umount -l "$CUBE_HOME"')
        wait_until(lambda: not self.shell(f"losetup -j {self._work}/disk"), "the disk to be free")

    def cut_power(self):
        """Loses all that was not synced, ends every process, and mounts the disk again. The file
        "unsynced" is written at the last instant, before any other program's sync can save it."""
        pid_files = " ".join(f"run/{program}.pid" for program in PROGRAMS)
        self.shell(
            f"""
            cd "$CUBE_HOME"; daemons=$(for file in {pid_files}; do cat $file; echo; done)
            machines=$(ls node/machines); freezer=$(readlink node/cgroups/freezer || true)
            python3 -IS -c "open('unsynced', 'w').write('lost'); {SHUT_DOWN}"
            cd /; kill -KILL $daemons
            for machine in $machines; do
                kill -KILL $(grep -ls "/$machine$" /proc/[0-9]*/cgroup | cut -d/ -f3) || true
                # On cgroup v1 a frozen process does not die.
                [ -z "$freezer" ] || echo THAWED >$freezer/$machine/freezer.state || true
            done
            """
        )
        self._unmount()
        self.shell(self._mount)

    @contextlib.contextmanager
    def full(self, free_kib):
        """Takes all of the disk's free space but this much."""
        self.shell(
            f"""
            cd "$CUBE_HOME"; sync -f .
            fallocate -l {free_kib + 4}K spared; truncate -s {free_kib}K spared
            fallocate -l 4G filler || true
            rm spared; sync -f .
            """
        )
        try:
            yield
        finally:
            self.shell('cd "$CUBE_HOME"; rm filler; sync -f .')
