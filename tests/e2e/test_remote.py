"""cubectl shell, cp and port-forward."""

import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import termios
import threading

import httpx
import pytest
from harness import scaled, wait_until


class Terminal:
    """cubectl shell, with a PTY of ours as its controlling terminal."""

    def __init__(self, cluster, *arguments):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.seen = b""
        # Under nohup it would inherit an ignored SIGHUP, and rightly keep to that.
        session = ["env", "--default-signal", "setsid", "--ctty"]
        self.process = subprocess.Popen(
            [*session, cluster.bin / "cubectl", "shell", *arguments],
            env=cluster.env,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        while text not in self.seen:
            assert select.select([self.master], [], [], scaled(60))[0], f"saw {self.seen}"
            self.seen += os.read(self.master, 65536)
        self.seen = self.seen.partition(text)[2]

    def status(self):
        status = self.process.wait(scaled(60))
        assert termios.tcgetattr(self.slave)[3] & termios.ICANON, "it left the terminal raw"
        return status

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal(cluster, sandbox):
    with contextlib.closing(Terminal(cluster, sandbox.sandbox_id)) as opened:
        opened.expect(b"$ ")
        yield opened


def test_shell_is_a_terminal_with_a_size_signals_and_an_exit_status(terminal):
    terminal.type(b"stty size\r")
    terminal.expect(b"30 100")
    terminal.type(
        b"sh -c 'echo w$((1+1)); until stty size | grep ^41; do sleep .1; done; exec cat'\r"
    )
    terminal.expect(b"w2")
    terminal.resize(41, 133)
    terminal.expect(b"41 133")
    terminal.type(b"\x03")
    terminal.expect(b"$ ")
    terminal.type(b"exit $?\r")
    assert terminal.status() == 130


def test_shell_says_so_when_its_sandbox_dies(terminal, sandbox):
    sandbox.kill()
    terminal.expect(b"ended before the command")
    assert terminal.status() == 1


def test_a_shell_that_is_hung_up_on_leaves_no_process(terminal, sandbox):
    terminal.process.send_signal(signal.SIGHUP)
    assert terminal.status() == 129
    wait_until(lambda: not sandbox.commands.list())


def test_shell_takes_a_command_and_input_that_is_no_terminal(cluster, sandbox):
    command = "sh", "-c", "tty; id -un; wc -c; exit 3"
    done = cluster.ctl(
        "shell", sandbox.sandbox_id, "--user=root", "--", *command, input="12345", check=False
    )
    assert done.returncode == 3 and "/dev/pts/" in done.stdout and "root" in done.stdout
    assert done.stdout.endswith("5\n")


def describe(root):
    return {
        path.relative_to(root): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def test_cp_carries_a_tree_there_and_back(cluster, sandbox, tmp_path):
    box, tree = sandbox.sandbox_id, tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ("deep" * 40)).mkdir()
    (tree / ("deep" * 40) / "big").write_bytes(os.urandom(5 << 20))
    for name in "é 日本", "a\nb", "-rf", os.fsdecode(b"\xff\xfe"):
        (tree / name).write_text("odd")
    (tree / "run").touch(0o755)
    (tree / "link").symlink_to("/etc/passwd")
    os.link(tree / "run", tree / "twin")
    cluster.ctl("cp", tree, f"{box}:")
    assert sandbox.commands.run("stat -c %U tree tree/run").stdout == "user\nuser\n"
    cluster.ctl("cp", f"{box}:tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)
    cluster.ctl("cp", f"{box}:~/tree/", tmp_path / "back")
    cluster.ctl("cp", f"{box}:~/tree/", tmp_path / "back")
    assert describe(tmp_path / "back/tree") == describe(tree)


def test_cp_names_copies_as_cp_does(cluster, sandbox, tmp_path):
    box = sandbox.sandbox_id
    (tmp_path / "a:b").write_text("text")
    for to in "/tmp", "/tmp/renamed", "/tmp/new/", "/tmp/renamed":
        cluster.ctl("cp", "./a:b", f"{box}:{to}", cwd=tmp_path)
    cluster.ctl("cp", ".", f"{box}:/tmp/content", "--user=root", cwd=tmp_path)
    found = sandbox.commands.run("find /tmp -type f -printf '%P %u\\n' | sort", user="root").stdout
    assert found == "a:b user\ncontent/a:b root\nnew/a:b user\nrenamed user\n"
    (tmp_path / "out").mkdir()
    for source, to in ("renamed", "."), ("renamed", "other"), ("content/.", "."):
        cluster.ctl("cp", f"{box}:/tmp/{source}", to, cwd=tmp_path / "out")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == dict.fromkeys(
        ("renamed", "other", "a:b"), "text"
    )


def test_cp_follows_no_link_that_an_earlier_copy_left(cluster, sandbox, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "in").mkdir()
    sandbox.commands.run(f"mkdir d; ln -s {tmp_path}/outside d/sub")
    cluster.ctl("cp", f"{sandbox.sandbox_id}:d", tmp_path / "in")
    sandbox.commands.run("rm d/sub; mkdir d/sub; touch d/sub/planted")
    cluster.ctl("cp", f"{sandbox.sandbox_id}:d", tmp_path / "in")
    assert (tmp_path / "in/d/sub/planted").exists() and not any((tmp_path / "outside").iterdir())


def test_cp_names_the_cause_of_a_failure(cluster, sandbox, tmp_path):
    box = sandbox.sandbox_id
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "big").write_bytes(bytes(8 << 20))
    for source, to, words in (
        ("a", "b", "one of the two must be ID:PATH"),
        (f"{box}:a", f"{box}:b", "one of the two must be ID:PATH"),
        ("missing", f"{box}:", "read missing: No such file"),
        (f"{box}:missing", ".", "/home/user/missing"),
        (f"{box}:/etc/passwd", "no/such", "write no/such: No such file"),
        (f"{box}:/etc/passwd", "pipe", "pipe exists, and is not a regular file"),
        (f"{box}:/etc/ssl", "big", "big exists, and is not a folder"),
        ("big", f"{box}:/proc/", "/proc/big"),
    ):
        done = cluster.ctl("cp", source, to, cwd=tmp_path, check=False)
        assert done.returncode == 1 and words in done.stderr, done.stderr


# It speaks first, and answers only once the client has ended its half.
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 7000))
open("ready", "w")
while True:
    with server.accept()[0] as client:
        client.sendall(b"hi")
        client.sendall(client.makefile("rb").read()[::-1])
"""


@pytest.mark.parametrize("env", [{}, {"E2B_SANDBOX_URL": ""}], ids=["plain", "tls"])
def test_port_forward_carries_any_tcp(cluster, sandbox, env):
    def exchange(data):
        with socket.create_connection(("127.0.0.1", 17000), scaled(60)) as client:
            assert client.recv(2) == b"hi"
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            replies[data] = client.makefile("rb").read()

    replies = {}
    command = [cluster.bin / "cubectl", "port-forward", sandbox.sandbox_id, "17000:7000", "17001"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=cluster.env | env, **pipes) as forward:
        try:
            rows = [forward.stdout.readline().split() for _ in range(3)]
            assert rows[1:] == [["127.0.0.1:17000", "7000"], ["127.0.0.1:17001", "17001"]]
            with pytest.raises(ConnectionResetError):
                exchange(b"")
            assert "nothing listens on port 7000" in forward.stderr.readline()
            sandbox.files.write("server.py", SERVER)
            sandbox.commands.run("python3 server.py", background=True, timeout=0)
            wait_until(lambda: sandbox.files.exists("ready"))
            sent = [os.urandom(size) for size in (0, 1, 4 << 20, 100_000)]
            clients = [threading.Thread(target=exchange, args=(data,)) for data in sent]
            for client in clients:
                client.start()
            for client in clients:
                client.join()
            assert replies == {data: data[::-1] for data in sent}
        finally:
            forward.terminate()


def test_port_forward_refuses_bad_ports_and_the_tunnel_needs_the_token(cluster, sandbox):
    with socket.create_server(("127.0.0.1", 17002)):
        for port, words in ("0", "from 1 to"), ("1:x", "LOCAL:PORT"), ("17002", "already in use"):
            done = cluster.ctl("port-forward", sandbox.sandbox_id, port, check=False)
            assert done.returncode == 1 and words in done.stderr
    for path in "tunnel/22", "archive?path=/", "ssh/check":
        url = f"{cluster.proxy_url}/sandbox/{sandbox.sandbox_id}/49983/{path}"
        assert httpx.get(url).status_code == 401


def test_a_sandbox_is_reached_through_https_proxy(cluster, sandbox):
    def relay(server):
        with server.accept()[0] as client, contextlib.suppress(ConnectionError):
            asked.append(client.recv(4096).split()[:2])
            with socket.create_connection(("127.0.0.1", cluster.port + 3)) as proxy:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (end := select.select([client, proxy], [], [])[0][0]).recv(65536):
                    (proxy if end is client else client).sendall(data)

    asked = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=relay, args=(server,), daemon=True).start()
        env = {"E2B_SANDBOX_URL": "", "no_proxy": "", "NO_PROXY": ""}
        env["https_proxy"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = cluster.ctl("sandbox", "exec", sandbox.sandbox_id, "--", "echo", "far", env=env)
    host = f"49983-{sandbox.sandbox_id}.cubicle.localhost:{cluster.port + 3}"
    assert (done.stdout, asked) == ("far\n", [[b"CONNECT", host.encode()]])
