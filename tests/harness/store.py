"""Small sandboxes for tests of the shared store, where every byte of an image is sent."""

import secrets

from .api import Api
from .images import Image, busybox_layer, file, tar
from .templates import Templates

PORT = 8000


class Saver(Api):
    """An operator's client, with a template of a few MiB whose sandboxes serve /tmp on PORT."""

    def __init__(self, cluster, folder):
        super().__init__(cluster)
        self.templates = Templates(cluster, folder)

    def build(self, fails=False):
        """Makes the template anew, and returns the build's log. `mark` is the content of /mark."""
        self.mark = secrets.token_hex(8)
        image = Image(busybox_layer(), tar(file("mark", self.mark)))
        layout = image.write(self.templates.folder / self.mark)
        start = [
            "--start",
            f"httpd -f -p {PORT} -h /tmp",
            "--ready",
            f"nc 127.0.0.1 {PORT} -e true",
        ]
        return self.templates.build("--archive", layout, *start, "--memory", 128, fails=fails)

    def start(self, **options):
        """A sandbox whose /tmp/own holds its id."""
        box = self.create(**{"templateID": self.templates.name} | options)
        self.shell(box, f"printf {box} >/tmp/own")
        return box

    def shell(self, box, script):
        return self.templates.shell(box, script)

    def check(self, box, written_by=None):
        assert self.shell(box, "cat /mark /tmp/own") == self.mark + (written_by or box)

    def pause(self, box, **body):
        self.call("POST", f"/sandboxes/{box}/pause", body)

    def resume(self, box):
        """Returns what the reply says that it came back with."""
        reply = self.send("POST", f"/sandboxes/{box}/connect", {"timeout": 3600})
        assert reply.status_code == 201, reply.text
        return reply.headers["Cube-Saved-State"]

    def snapshot(self, box):
        return self.call("POST", f"/sandboxes/{box}/snapshots", {})["snapshotID"]

    def tidy(self):
        return self.call("POST", "/store/tidy")

    def delete_all(self):
        for box in self.sandbox_ids():
            self.call("DELETE", f"/sandboxes/{box}")
        for snapshot in self.call("GET", "/snapshots"):
            self.call("DELETE", f"/snapshots/{snapshot['snapshotID']}")
        for volume in self.call("GET", "/volumes"):
            self.call("DELETE", f"/volumes/{volume['volumeID']}")

    def outlive_the_node(self, megabytes):
        """Saves one of each kind, has the one node drop its copies, and starts them all again.

        The cluster must have [store] node_cache = 0.
        """
        box = self.start()
        fill = f"head -c {megabytes}m /dev/urandom >/tmp/big; truncate -s 1G /tmp/big"
        self.shell(box, fill)
        measure = f"head -c {megabytes}m /tmp/big | md5sum; stat -c %s /tmp/big"
        before = self.shell(box, measure)
        snapshot = self.snapshot(box)
        self.pause(box, memory=self.cluster.backend == "microvm")
        assert self.tidy()["unsent"] == 0
        kept = "cd $CUBE_HOME/node; find templates checkpoints sandboxes -mindepth 1 -maxdepth 1"
        assert self.cluster.shell(kept) == ""

        assert self.resume(box) == ("memory" if self.cluster.backend == "microvm" else "files")
        self.check(box)
        assert self.shell(box, measure) == before
        copy = self.create(templateID=snapshot)
        self.check(copy, written_by=box)
        self.check(self.start())
        return box, snapshot
