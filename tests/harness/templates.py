"""Builds templates with cubectl, and runs commands in their sandboxes."""

import contextlib
import secrets
import subprocess

from .waiting import scaled


class Templates:
    """A client of a cluster. Its cubectl runs beside the test, where the test's files are."""

    def __init__(self, cluster, folder, key=None):
        self.cluster, self.folder = cluster, folder
        self.key = key or cluster.key
        self.name = f"t-{secrets.token_hex(6)}"

    def start(self, *arguments):
        return subprocess.Popen(
            [self.cluster.bin / "cubectl", *map(str, arguments)],
            env=self.cluster.env | {"E2B_API_KEY": self.key},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ctl(self, *arguments, fails=False):
        """Returns its output and its log."""
        with self.start(*arguments) as process:
            try:
                output, log = process.communicate(timeout=scaled(240))
            finally:
                process.kill()
        assert (process.returncode != 0) == fails, f"cubectl {arguments}: {output}{log}"
        return output, log

    def api(self, method, path, **options):
        return self.cluster.api(method, path, key=self.key, **options)

    def write(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def build(self, *options, dockerfile=None, name=None, fails=False):
        """Returns the build's log."""
        if dockerfile is not None:
            self.write({"Dockerfile": dockerfile})
        return self.ctl("template", "build", name or self.name, *options, fails=fails)[1]

    @contextlib.contextmanager
    def sandbox(self, name=None):
        box = self.ctl("sandbox", "create", name or self.name, "--timeout", 3600)[0].strip()
        try:
            yield box
        finally:
            self.api("DELETE", f"/sandboxes/{box}")

    def shell(self, box, script, user=None):
        options = ["--user", user] if user else []
        return self.ctl("sandbox", "exec", box, *options, "--", "sh", "-ec", script)[0]

    def run(self, script, name=None, user=None):
        """The output of a script in a new sandbox."""
        with self.sandbox(name) as box:
            return self.shell(box, script, user)

    def of_new_team(self):
        team = f"team{secrets.token_hex(6)}"
        self.ctl("team", "create", team)
        key = self.ctl("key", "create", "tests", "--team", team)[0].strip()
        return Templates(self.cluster, self.folder, key)
