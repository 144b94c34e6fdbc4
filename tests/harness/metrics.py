"""A daemon's Prometheus endpoint, on loopback."""

import httpx

# In the order of their ports.
SOURCES = ["cube-api", "cube-proxy", "cube-scheduler", "cube-nodelet", "cube-vswitch"]
TOKEN = "a-token-of-some-length"


def scrape(port, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(
        f"http://127.0.0.1:{port}/metrics", headers=headers, trust_env=False, verify=False
    )


def samples(port):
    lines = [line.rpartition(" ") for line in scrape(port).text.splitlines() if line[0] != "#"]
    return {name: float(value) for name, _, value in lines}
