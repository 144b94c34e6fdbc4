"""Small requests to a server in a sandbox, beside nginx in front of the same server on the host.

Each proxy is one thread, and keeps its connections on both sides. Ours also checks each request's
route and adds X-Forwarded fields, and its path has one hop more, the agent.
"""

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
CONNECTIONS, REQUESTS, ROUNDS = 16, 20000, 15
NGINX = f"""
daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 1000000;
    upstream pong {{
        server 127.0.0.1:{SERVER_PORT}; keepalive {CONNECTIONS}; keepalive_requests 1000000;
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


def load(port, head, *groups):
    """Requests a second, their P99, and each group of processes' CPU time for one, in microseconds."""
    before = list(map(cpu_seconds, groups))
    figures = subprocess.check_output([TOOL, "ask", *map(str, [port, CONNECTIONS, REQUESTS]), head])
    used = (cpu_seconds(pids) - was for pids, was in zip(groups, before, strict=True))
    return *map(float, figures.split()), *(seconds * 1e6 / REQUESTS for seconds in used)


@contextlib.contextmanager
def contenders():
    """Gives two functions, which each run a round: through the proxy, and through nginx."""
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
        agents = subprocess.check_output(["pgrep", "-x", "cube-agent"]).split()
        with (
            serving(SERVER_PORT, TOOL, "serve", str(SERVER_PORT)),
            serving(NGINX_PORT, "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf") as nginx,
        ):
            yield (
                lambda: load(cluster.port + 1, head, [cluster.pid("proxy")], agents),
                lambda: load(NGINX_PORT, head, [nginx]),
            )


def spread(rates):
    low, middle, high = statistics.quantiles(rates)
    return 100 * (high - low) / middle


@benchmark()
def requests() -> list[Row]:
    with contenders() as (ours, theirs):
        # The first round of each warms it up.
        rounds = [(*ours(), *theirs()) for _ in range(1 + ROUNDS)][1:]
    columns = list(zip(*rounds, strict=True))
    rate, p99, cpu, agent_cpu, peer_rate, peer_p99, peer_cpu = map(statistics.median, columns)
    return [
        Row.ratio("requests through the proxy / nginx", rate, peer_rate, "1/s", at_least=0.8),
        Row("interquartile range of that", spread(columns[0]), spread(columns[4]), "%"),
        Row("P99 of a request's time", p99, peer_p99, "us"),
        Row("the proxy's CPU time for each / nginx's", cpu, peer_cpu, "us"),
        Row("the same with the agent's", cpu + agent_cpu, peer_cpu, "us"),
    ]
