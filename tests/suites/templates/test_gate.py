"""Who reaches the browser, the desktop and the editor."""

import ssl

import pytest
from e2b import Sandbox
from harness import scaled
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

PORTS = [9222, 6901, 13337]


@pytest.fixture(scope="module")
def box(cluster):
    with Sandbox.create("all-in-one", timeout=3600, request_timeout=scaled(240)) as made:
        yield made


def owner(box):
    return {"X-Access-Token": box._envd_access_token}


def start_programs(web, box):
    for port, path in zip(PORTS, ["json/version", "vnc.html", "healthz"], strict=True):
        reply = web.get(f"https://{box.get_host(port)}/{path}", headers=owner(box))
        assert reply.is_success, reply.text


@pytest.mark.parametrize("port", PORTS)
def test_the_id_alone_admits_nobody(cluster, box, web, port):
    url = f"https://{box.get_host(port)}/"
    for given in [
        {},
        {"params": {"token": ""}},
        {"params": {"token": f"{box.sandbox_id}_{'0' * 64}"}},
        {"headers": {"X-Access-Token": cluster.key}},
        {"headers": {"Cookie": "cubicle-gate="}},
    ]:
        reply = web.get(url, **given)
        assert reply.status_code == 401 and "token" in reply.text
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    with pytest.raises(InvalidStatus, match="401"):
        connect(url.replace("https", "wss"), ssl=trust)


def test_the_programs_behind_it_cannot_be_reached_around_it(box, web):
    start_programs(web, box)
    listening = box.commands.run("ss -Htlne | grep uid:1000").stdout.splitlines()
    ports = {int(line.split()[3].rpartition(":")[2]) for line in listening}
    assert ports == {9223, 6902}, listening
    for port in 9223, 6902:
        reply = web.get(f"https://{box.get_host(port)}/json/version", headers=owner(box))
        assert reply.status_code == 403 and "closed to the outside" in reply.text

    # Nor by a page that the sandbox's own browser shows.
    script = """Promise.all([6902, 6901, 9222, 13337].map(port => new Promise(settle => {
        const socket = new WebSocket(`ws://127.0.0.1:${port}/`)
        socket.onmessage = () => settle('reached'); socket.onclose = () => settle('refused') })))"""
    box.commands.run("browse navigate http://127.0.0.1:49999/health", timeout=scaled(240))
    seen = box.commands.run('browse evaluate "$S"', envs={"S": script}, timeout=scaled(240)).stdout
    assert seen.count("refused") == 4


def test_a_browsers_cookie_serves_only_the_ports_own_pages(cluster, box, web):
    origin = f"https://{box.get_host(13337)}"
    token = {"token": box._envd_access_token, "a": "b"}
    reply = web.get(f"{origin}/healthz", params=token, headers={"Accept": "text/html"})
    assert (reply.status_code, reply.headers["Location"]) == (303, f"{origin}/healthz?a=b")
    assert "HttpOnly" in reply.headers["Set-Cookie"] and "Secure" in reply.headers["Set-Cookie"]
    for headers, status in [
        ({"Origin": origin, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Origin": f"https://{box.get_host(8000)}"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ]:
        assert web.get(f"{origin}/healthz", headers=headers).status_code == status

    by_path = f"{cluster.proxy_url}/sandbox/{box.sandbox_id}/13337/"
    reply = web.get(by_path, params=token, headers={"Accept": "text/html"})
    assert reply.status_code == 400 and "host name" in reply.text


def test_a_fork_takes_its_own_token_and_starts_its_own_programs(box, web):
    start_programs(web, box)
    (fork,) = box.fork(timeout=3600, request_timeout=scaled(240))
    with fork:
        start_programs(web, fork)
        url = f"https://{fork.get_host(9222)}/json/version"
        assert web.get(url, headers=owner(box)).status_code == 401
        address = web.get(url, headers=owner(fork)).json()["webSocketDebuggerUrl"]
        assert address.startswith(f"wss://{fork.get_host(9222)}/devtools/browser/")


def test_a_template_built_on_one_keeps_the_gate_and_a_broken_program_is_explained(
    cluster, web, tmp_path
):
    (tmp_path / "Dockerfile").write_text("FROM template:all-in-one\nRUN rm /usr/bin/chromium\n")
    cluster.ctl("template", "build", "no-chromium", tmp_path)
    with Sandbox.create("no-chromium", request_timeout=scaled(240)) as built:
        url = f"https://{built.get_host(9222)}/json/version"
        assert web.get(url).status_code == 401
        reply = web.get(url, headers=owner(built))
        assert reply.status_code == 502 and "chromium: not found" in reply.text
