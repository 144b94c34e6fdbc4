"""What the path through the proxy costs: a command's round trip, and a large file each way."""

import contextlib
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import Cluster, wait_until
from harness.cluster import ROOT

from benchmarks import Row, benchmark

GIB = 1 << 30
NGINX = """
daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; sendfile on; client_max_body_size 0; client_body_temp_path uploads;
    server {{
        listen 127.0.0.1:8080; listen 127.0.0.1:8443 ssl http2;
        ssl_certificate {tls}/server.pem; ssl_certificate_key {tls}/server.key;
        root .; dav_methods PUT;
    }}
}}
"""


@contextlib.contextmanager
def one_sandbox():
    with Cluster() as cluster:
        made = cluster.api("POST", "/sandboxes", json={"templateID": "base", "timeout": 3600})
        yield cluster, made.json()["sandboxID"], made.json()["envdAccessToken"]


@benchmark()
def command() -> list[Row]:
    with one_sandbox() as (cluster, sandbox_id, token):
        tool = [ROOT / "build/tools/command_latency", f"127.0.0.1:{cluster.port + 1}"]
        output = subprocess.check_output([*tool, sandbox_id, token, "500"])
    remote, local, bare = map(float, output.split())
    return [
        Row.ratio("command round trip / local bash -l -c", remote, local, "ms", at_most=3),
        Row("command round trip / local bash -c", remote, bare, "ms"),
    ]


@contextlib.contextmanager
def nginx(folder, tls):
    (folder / "nginx.conf").write_text(NGINX.format(tls=tls))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8443)) == 0

    with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as server:
        try:
            wait_until(listens)
            yield
        finally:
            server.terminate()


def rate(*arguments):
    """MiB a second, for a transfer of 1 GiB."""
    figures = "%{size_download} %{size_upload} %{time_total}"
    command = ["curl", "--silent", "--show-error", "--fail", "-o", "/dev/null", "-w", figures]
    down, up, seconds = map(float, subprocess.check_output([*command, *arguments]).split())
    assert GIB in (down, up)
    return 1024 / seconds


def compare(ours, peer, rounds):
    pairs = [(rate(*ours), rate(*peer)) for _ in range(rounds)]
    return map(statistics.median, zip(*pairs, strict=True))


@benchmark()
def transfer() -> list[Row]:
    with (
        one_sandbox() as (cluster, sandbox_id, token),
        tempfile.TemporaryDirectory() as name,
        nginx(folder := Path(name), cluster.home / "tls"),
    ):
        with open(folder / "source", "wb") as source:
            source.truncate(GIB)
        path = f"/sandbox/{sandbox_id}/49983/files?path=data"
        ours = ["-H", f"X-Access-Token: {token}"]
        put = ["-T", folder / "source", "-H", "Content-Type: application/octet-stream"]
        plain, theirs = cluster.proxy_url + path, "http://127.0.0.1:8080/data"
        up = compare([*ours, *put, "-X", "POST", plain], [*put, theirs], 1)
        down = compare([*ours, plain], [theirs], 5)
        tls = ["--http2", "--cacert", cluster.home / "tls/ca.pem"]
        secure = compare(
            [*ours, *tls, f"https://127.0.0.1:{cluster.port + 3}{path}"],
            [*tls, "https://127.0.0.1:8443/data"],
            3,
        )
    return [
        Row.ratio("download 1 GiB / nginx", *down, "MiB/s", at_least=0.5),
        Row.ratio("download 1 GiB, TLS and HTTP/2 / nginx", *secure, "MiB/s", at_least=0.5),
        Row.ratio("upload 1 GiB / nginx", *up, "MiB/s", at_least=0.5),
    ]
