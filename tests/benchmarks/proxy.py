"""Small requests to a server in a sandbox, beside nginx in front of the same server on the host."""

import contextlib
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import wait_until
from harness.cluster import ROOT

from benchmarks import Row, benchmark
from benchmarks.container import cpu_seconds
from benchmarks.traffic import one_sandbox

TOOL = ROOT / "build/tools/request-rate"
SERVER_PORT, NGINX_PORT = 8000, 8080
CONNECTIONS, REQUESTS, ROUNDS = 16, 10000, 5
NGINX = f"""
daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests {REQUESTS};
    upstream pong {{
        server 127.0.0.1:{SERVER_PORT}; keepalive {CONNECTIONS}; keepalive_requests {REQUESTS};
    }}
    server {{
        listen 127.0.0.1:{NGINX_PORT};
        location / {{ proxy_pass http://pong; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""


@contextlib.contextmanager
def serving(port, *command):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            wait_until(listens)
            yield server.pid
        finally:
            server.terminate()


def load(port, pid, head):
    """Requests a second, and the microseconds of the proxy's CPU for each."""
    before = cpu_seconds([pid])
    rate = subprocess.check_output([TOOL, "ask", *map(str, [port, CONNECTIONS, REQUESTS]), head])
    return float(rate), (cpu_seconds([pid]) - before) * 1e6 / REQUESTS


@benchmark()
def requests() -> list[Row]:
    from e2b import Sandbox

    with one_sandbox() as (cluster, sandbox_id, _), tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox.connect(
            sandbox_id, api_key=cluster.key, api_url=cluster.api_url, sandbox_url=cluster.proxy_url
        )
        sandbox.files.write("pong", TOOL.read_bytes())
        sandbox.commands.run(f"chmod +x pong; ./pong serve {SERVER_PORT} &>/dev/null &")
        sandbox.commands.run(f"until : </dev/tcp/127.0.0.1/{SERVER_PORT}; do sleep 0.1; done")
        Path(folder, "nginx.conf").write_text(NGINX)
        head = f"GET / HTTP/1.1\r\nHost: {SERVER_PORT}-{sandbox_id}.localhost\r\n\r\n"
        with (
            serving(SERVER_PORT, TOOL, "serve", str(SERVER_PORT)),
            serving(NGINX_PORT, "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf") as nginx,
        ):
            rounds = [
                (
                    *load(cluster.port + 1, cluster.pid("proxy"), head),
                    *load(NGINX_PORT, nginx, head),
                )
                for _ in range(ROUNDS)
            ]
    rate, cpu, peer_rate, peer_cpu = map(statistics.median, zip(*rounds, strict=True))
    return [
        Row.ratio("requests through the proxy / nginx", rate, peer_rate, "1/s", at_least=0.8),
        Row("the proxy's CPU time for each / nginx's", cpu, peer_cpu, "us"),
    ]
