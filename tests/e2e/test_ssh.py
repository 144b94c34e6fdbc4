"""Stock ssh, scp and rsync, through the entry that cubectl ssh-config prints."""

import json
import os
import socket
import subprocess
import urllib.parse

import httpx
import pytest
from e2b import Sandbox
from harness import scaled, wait_until


class Login:
    """A credential, and OpenSSH's clients with nothing else: no API key and no cluster home."""

    def __init__(self, cluster, sandbox_id, folder, *options, env=None):
        self.id = sandbox_id
        self.folder = folder / "my keys" / sandbox_id
        self.config = folder / f"{sandbox_id}.conf"
        where = "--dir", self.folder.parent
        self.config.write_text(
            cluster.ctl("ssh-config", sandbox_id, *where, *options, env=env).stdout
        )
        self.env = {"PATH": os.environ["PATH"], "CUBE_TIME_SCALE": str(scaled(1))}

    def run(self, *command, check=True, **options):
        options = {
            "text": True,
            "stdin": None if "input" in options else subprocess.DEVNULL,
        } | options
        done = subprocess.run(
            command, env=self.env, capture_output=True, timeout=scaled(120), **options
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def ssh(self, *arguments, **options):
        return self.run("ssh", "-F", self.config, "-oBatchMode=yes", self.id, *arguments, **options)

    def scp(self, *arguments, **options):
        return self.run("scp", "-F", self.config, *arguments, **options)

    def rsync(self, *arguments, **options):
        return self.run("rsync", "-a", "-e", f"ssh -F {self.config}", *arguments, **options)

    def refused(self, words, *arguments):
        done = self.ssh(*arguments, "true", check=False)
        assert done.returncode == 255 and words in done.stderr, done.stderr

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    @property
    def target(self):
        return json.loads((self.folder / "ticket.json").read_text())["target"]


@pytest.fixture
def login(cluster, sandbox, tmp_path):
    return Login(cluster, sandbox.sandbox_id, tmp_path)


def test_ssh_runs_commands_with_the_sandboxs_user_and_variables(cluster, team, tmp_path):
    odd = "a \"b\" \\c $d 'e' #f"
    sandbox_id = team.create(envVars={"ODD": odd, "LINES": "one\nForceCommand false"})
    login = Login(cluster, sandbox_id, tmp_path, env={"E2B_API_KEY": team.key})
    done = login.ssh('id -un; echo "$ODD"; cat; echo bad >&2; exit 7', input="in", check=False)
    assert (done.stdout, done.stderr, done.returncode) == (f"user\n{odd}\nin", "bad\n", 7)
    assert login.ssh("-tt", "tty").stdout.startswith("/dev/pts/")
    assert ("tty" in login.ssh("id -Gn").stdout) == (cluster.backend == "gvisor")
    assert login.ssh("ss -Hltn").stdout == ""
    token = team.call("GET", f"/sandboxes/{sandbox_id}")["envdAccessToken"]
    for path in login.folder.iterdir():
        assert path.stat().st_mode & 0o077 == 0
        assert token not in path.read_text() and team.key not in path.read_text()


def test_scp_and_rsync_copy_both_ways(login, tmp_path):
    data = os.urandom(3 << 20)
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/data").write_bytes(data)
    login.scp("-r", tmp_path / "tree", f"{login.id}:by-scp")
    login.rsync(f"{login.id}:by-scp/", tmp_path / "back")
    login.rsync(tmp_path / "back/sub/data", f"{login.id}:by-rsync")
    login.scp(f"{login.id}:by-rsync", tmp_path / "last")
    assert (tmp_path / "last").read_bytes() == data


def test_the_server_refuses_all_three_after_the_expiry(cluster, sandbox, tmp_path):
    login = Login(cluster, sandbox.sandbox_id, tmp_path, "--ttl", 1)
    url = f"{cluster.proxy_url}/sandbox/{login.id}/49983{login.target}"
    # The proxy's own reply names the sandbox, so it does not rest on the sandbox's clock.
    assert (
        wait_until(lambda: "sandboxId" in (reply := httpx.get(url).json()) and reply)["code"] == 401
    )
    for done in (
        login.ssh("true", check=False),
        login.scp(login.config, f"{login.id}:", check=False),
        login.rsync(login.config, f"{login.id}:", check=False),
    ):
        assert done.returncode != 0 and "the server refused the credential" in done.stderr
    expiry = urllib.parse.parse_qs(login.target)["signature_expiration"][0]
    login.edit("ticket.json", expiry, str(int(expiry) + 3600))
    login.refused("the server refused the credential")
    assert Login(cluster, login.id, tmp_path).ssh("echo renewed").stdout == "renewed\n"


def test_a_credential_is_for_one_user_and_one_key(cluster, login, tmp_path):
    login.refused("Permission denied", "-l", "root")
    (tmp_path / "root").mkdir()
    root = Login(cluster, login.id, tmp_path / "root", "--user", "root")
    assert root.ssh("-tt", "id -un").stdout.strip() == "root"
    (root.folder / "key").write_text((login.folder / "key").read_text())
    root.refused("Permission denied")
    login.edit("ticket.json", "username=user", "username=root")
    login.refused("the server refused the credential", "-l", "root")


def test_a_signed_file_url_cannot_pass_for_a_credential(cluster, sandbox, login):
    key = urllib.parse.parse_qs(login.target.partition("?")[2])["key"][0]
    signed = sandbox.download_url(f"{key}:ssh:root", user="user", use_signature_expiration=600)
    query = dict(urllib.parse.parse_qsl(signed.partition("?")[2]))
    reply = httpx.get(
        f"{cluster.proxy_url}/sandbox/{login.id}/49983/ssh",
        params=query | {"key": key, "username": "root:read:user"},
        headers={"Connection": "Upgrade", "Upgrade": "tcp"},
    )
    assert reply.status_code == 400 and "needs a key" in reply.text


def test_copies_refuse_their_parents_credential_and_have_other_host_keys(
    cluster, operator, sandbox, login, tmp_path
):
    login.ssh("true")
    snapshot = sandbox.create_snapshot().snapshot_id
    fork = operator.call("POST", f"/sandboxes/{login.id}/fork", {"timeout": 3600})[0]["sandbox"]
    copies = [fork["sandboxID"], operator.create(templateID=snapshot)]
    ticket = (login.folder / "ticket.json").read_text()
    parents_host_key = (login.folder / "known_hosts").read_text().split(" ", 1)[1]
    for copy in copies:
        own = Login(cluster, copy, tmp_path)
        own.ssh("true")
        (own.folder / "known_hosts").write_text(f"{copy} {parents_host_key}")
        own.refused("Host key verification failed")
        (login.folder / "ticket.json").write_text(ticket.replace(login.id, copy))
        login.refused("the server refused the credential")
        operator.call("DELETE", f"/sandboxes/{copy}")
    (login.folder / "ticket.json").write_text(ticket)
    operator.call("POST", f"/sandboxes/{login.id}/pause", {"memory": False})
    login.refused("has ended or is paused")
    Sandbox.connect(login.id)
    login.ssh("true")
    Sandbox.delete_snapshot(snapshot)


def test_ssh_forwards_ports_as_an_editor_needs_over_tls(cluster, sandbox, tmp_path):
    login = Login(cluster, sandbox.sandbox_id, tmp_path, env={"E2B_SANDBOX_URL": ""})
    assert "https://49983-" in (login.folder / "ticket.json").read_text()
    # As VS Code does: a script on standard input starts a server, which it reaches by SOCKS.
    command = [
        "ssh",
        "-F",
        login.config,
        "-T",
        "-D",
        "18950",
        "-L18951:localhost:8000",
        login.id,
        "bash",
    ]
    with subprocess.Popen(
        command, env=login.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as ssh:
        try:
            ssh.stdin.write(b"echo hello >page; python3 -m http.server -b 127.0.0.1 2>/dev/null\n")
            ssh.stdin.flush()
            assert b"Serving" in ssh.stdout.readline()
            assert httpx.get("http://127.0.0.1:18951/page").text == "hello\n"
            socks = "--socks5-hostname", "127.0.0.1:18950"
            assert login.run("curl", "-s", *socks, "http://localhost:8000/page").stdout == "hello\n"
        finally:
            ssh.terminate()
    wait_until(lambda: "ssh-" not in sandbox.commands.run("ls /dev/cubicle").stdout)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 18951))


@pytest.mark.slow
@pytest.mark.on_host
def test_ssh_and_cp_reach_a_sandbox_on_another_machine(new_machines, tmp_path):
    site = new_machines()
    site.add(far="node")
    site.await_state("far", "ready")
    login = Login(site.control, site.api.create(nodeLabels={"name": "far"}), tmp_path)
    data = os.urandom(3 << 20)
    login.ssh("cat >data", input=data, text=False)
    site.control.ctl("cp", f"{login.id}:data", tmp_path)
    assert (tmp_path / "data").read_bytes() == data


def test_what_cannot_work_is_said_before_a_credential_is_made(cluster, sandbox, tmp_path):
    def complaint(*options, folder=tmp_path):
        done = cluster.ctl("ssh-config", sandbox.sandbox_id, "--dir", folder, *options, check=False)
        assert done.returncode == 1 and not done.stdout
        return done.stderr

    assert "from 1 to 86400" in complaint("--ttl", 86401)
    assert "nobody-here" in complaint("--user", "nobody-here")
    assert "letters" in complaint("--name", "../x")
    assert "ssh_config cannot name" in complaint(folder=tmp_path / "100%")
    sandbox.commands.run("echo 'a b:x:1234:1234::/:/bin/sh' >>/etc/passwd", user="root")
    assert "cannot be a name in ssh_config" in complaint("--user", "a b")
    sandbox.commands.run("rm /usr/sbin/sshd", user="root")
    assert "install the package openssh-server" in complaint()
    assert not list(tmp_path.rglob("key"))


def test_one_include_line_finds_the_credentials_in_the_home_folder(cluster, login, tmp_path):
    cluster.ctl("ssh-config", login.id, "--name=box", env={"HOME": str(tmp_path)})
    login.config.write_text(f"Include {tmp_path}/.ssh/cubicle/*/config\n")
    assert (
        login.run("ssh", "-F", login.config, "box", "echo $E2B_SANDBOX_ID").stdout
        == f"{login.id}\n"
    )


def test_credentials_long_expired_are_removed(cluster, login, tmp_path):
    ticket = login.folder / "ticket.json"
    ticket.write_text(json.dumps(json.loads(ticket.read_text()) | {"expiresAt": 1}))
    (login.folder.parent / "mine").mkdir()
    made = cluster.ctl("ssh-config", login.id, "--dir", login.folder.parent, "--name=box", "--json")
    assert json.loads(made.stdout)["host"] == "box"
    assert sorted(path.name for path in login.folder.parent.iterdir()) == ["box", "mine"]
