"""Credentials reach the servers that they are meant for, and nothing else."""

import base64
import contextlib
import os
import secrets
import subprocess
from pathlib import Path
from urllib.parse import quote

import e2b
import pytest
from harness import wait_until
from harness.api import Api
from harness.internet import NAME_SERVER, OTHER, SOCKS_PORT, SOCKS_TLS_PORT, WEB, Internet, inside
from harness.link import FORBIDDEN, LocalLink, Refused
from harness.networked import Networked

pytestmark = pytest.mark.on_host

HELLO = f"hello from {WEB}"


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    with Internet(tmp_path_factory.mktemp("internet")) as world:
        yield world


@pytest.fixture(scope="module")
def own(internet, new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL="0", **internet.settings)


@pytest.fixture
def make(internet, own):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Networked(own, internet, **options))


def new_secret(**metadata):
    name, value = f"key-{secrets.token_hex(4)}", secrets.token_hex(16)
    e2b.Secret.create(name, value, metadata=metadata)
    return name, value


def sets(**headers):
    return [{"transform": {"headers": headers}}]


def seen_by_server(internet, box, arguments, inspected=True):
    internet.requests.clear()
    assert str(box.curl(arguments, inspected)).startswith("hello from")
    return internet.requests[-1]


def test_secrets_are_kept_by_name_and_never_shown(own):
    created = e2b.Secret.create("Listed-A", "first value", metadata={"owner": "ann"})
    assert (created.name, created.version, created.metadata) == ("listed-a", 1, {"owner": "ann"})
    updated = e2b.Secret.update(created.secret_id, "second value")
    assert (updated.version, updated.metadata) == (2, {"owner": "ann"})
    own.ctl("secret", "set", "listed-b", "--hosts", "web.test", input="third value\n")
    pages = e2b.Secret.list(limit=1)
    names = []
    while pages.has_next:
        names += [secret.name for secret in pages.next_items()]
    assert [name for name in names if name.startswith("listed")] == ["listed-a", "listed-b"]
    assert "value" not in Api(own).send("GET", "/secrets").text + own.ctl("secret", "list").stdout

    for name, status in {"listed-a": 409, "sec_a": 400, "a b": 400}.items():
        assert own.api("POST", "/secrets", json={"name": name, "value": "x"}).status_code == status
    stranger = Api(own).new_team().key
    assert own.api("GET", f"/secrets/{created.secret_id}", key=stranger).status_code == 404
    own.ctl("secret", "delete", "LISTED-A")
    assert not e2b.Secret.exists("listed-a")


def test_the_closest_rule_sets_headers_and_other_hosts_keep_their_tls(make, internet):
    rules = {
        "*.test": sets(Token="wide", Wide="yes"),
        "*.web.test": sets(Token="narrow"),
        "other.test": [],
    }
    box = make(network={"rules": rules})
    for arguments in ("--http2", "--http1.1", "--connect-to ::api.web.test:8443"):
        url = f"{arguments} -H 'Token: mine' https://api.web.test/hello"
        headers = seen_by_server(internet, box, url)["headers"]
        assert (headers.get_all("Token"), headers["Wide"]) == (["narrow"], None)
    assert seen_by_server(internet, box, "https://web.test/hello")["headers"]["Token"] == "wide"
    for url in ("https://other.test/hello", "http://web.test/hello"):
        assert "Token" not in seen_by_server(internet, box, url, inspected=False)["headers"]


def test_a_credential_cannot_be_steered_elsewhere(make, internet):
    box = make(network={"rules": {"web.test": sets(Token="t"), "forged.test": sets(Token="t")}})
    request = seen_by_server(
        internet, box, f"--resolve web.test:443:{OTHER} https://web.test/hello"
    )
    assert request["at"] == WEB

    internet.requests.clear()
    status = "-o /dev/null -w '%{http_code}'"
    assert box.curl(f"{status} -H 'Host: other.test' https://web.test/hello", True) == "421"
    for method in ("TRACE", "trace", "TRACK"):
        assert box.curl(f"{status} -X {method} https://web.test/hello", True) == "403"
    assert "hostname mismatch" in box.curl("https://forged.test/hello", True)
    box.update(denyOut=[WEB], rules={"web.test": sets(Token="t")})
    assert box.curl(f"--resolve web.test:443:{OTHER} https://web.test/hello", True) != HELLO
    assert internet.requests == []


def test_parallel_requests_are_served_and_end_with_their_sandbox(make, internet):
    box = make(network={"rules": {"web.test": sets(Token="t")}})
    assert box.curl("--parallel 'https://web.test/hello[1-20]'", inspected=True) == HELLO * 20

    arrived, ended = [], []

    def never_answer(connection):
        arrived.append(connection.recv(65536))
        with contextlib.suppress(OSError):
            connection.recv(1)
        ended.append(True)

    with inside():
        internet.serve(9443, never_answer, tls=True)
    box.sandbox.commands.run(
        "curl -sZ --parallel-immediate 'https://web.test:9443/[1-5]'", background=True, timeout=0
    )
    wait_until(lambda: len(arrived) == 5)
    box.sandbox.kill()
    wait_until(lambda: len(ended) == 5)


def test_a_secret_is_read_for_each_request(make, internet):
    name, value = new_secret()
    rules = {"web.test": sets(Authorization=f"Bearer {e2b.Secret.fill(name)}")}
    box = make(network={"deny_out": ["0.0.0.0/0"], "allow_out": ["web.test"], "rules": rules})
    url = "https://web.test/hello"
    assert seen_by_server(internet, box, url)["headers"]["Authorization"] == f"Bearer {value}"
    box.cluster.ctl("secret", "set", name, input="\ufeffrotated\r\n")
    assert seen_by_server(internet, box, url)["headers"]["Authorization"] == "Bearer rotated"
    e2b.Secret.destroy(name)
    assert f"secret {name} was not found" in box.curl(url, inspected=True)


def test_a_placeholder_is_filled_for_its_hosts_alone(make, internet):
    name, value = new_secret(hosts="web.test, *.web.test")
    ungranted, _ = new_secret(hosts="web.test")
    placeholder = e2b.Secret.fill(name)
    box = make(envs={"KEY": placeholder}, network={"rules": {"other.test": sets(A="b")}})
    options = f'-H "X-Key: <$KEY>" -H \'X-Else: {e2b.Secret.fill(ungranted)}\' -u "ann:$KEY"'
    options += ' -G -d a=%20 --data-urlencode "key=$KEY"'

    request = seen_by_server(internet, box, f"{options} https://web.test/hello")
    assert request["path"] == f"/hello?a=%20&key={value}"
    assert request["headers"]["X-Key"] == f"<{value}>"
    assert request["headers"]["X-Else"] == e2b.Secret.fill(ungranted)
    assert base64.b64decode(request["headers"]["Authorization"][6:]).decode() == f"ann:{value}"
    for url in ("https://other.test/hello", "http://web.test/hello"):
        request = seen_by_server(internet, box, f"{options} {url}")
        assert request["headers"]["X-Key"] == f"<{placeholder}>"

    box.update()
    request = seen_by_server(internet, box, f"{options} https://api.web.test/hello")
    assert request["headers"]["X-Key"] == f"<{value}>"
    with pytest.raises(e2b.SandboxException, match="hosts"):
        make(envs={"KEY": e2b.Secret.fill(new_secret()[0])})


def test_a_reply_that_repeats_a_secret_has_its_placeholder(make, internet):
    name, value = f"key-{secrets.token_hex(4)}", f"{secrets.token_hex(16)}/+="
    e2b.Secret.create(name, value, metadata={"hosts": "web.test"})
    (internet.files / "folder").mkdir()
    (internet.files / "folder/index.html").touch()
    box = make(envs={"KEY": e2b.Secret.fill(name)})
    internet.requests.clear()
    options = '-iL -G --data-urlencode "key=$KEY" -H "Echo: <$KEY>"'
    replies = box.curl(f"{options} https://web.test/folder", inspected=True)
    assert value[:32] not in replies and f"echo: <{e2b.Secret.fill(name)}>" in replies
    assert [request["path"] for request in internet.requests] == [
        f"{path}?key={quote(value, safe='')}" for path in ("/folder", "/folder/")
    ]


def test_a_body_that_repeats_a_secret_has_it_masked(make, internet):
    name, value = f"key-{secrets.token_hex(4)}", f"{secrets.token_hex(16)}/+="
    e2b.Secret.create(name, value, metadata={"hosts": "web.test"})
    box = make(envs={"KEY": e2b.Secret.fill(name)})
    options = '--compressed -G --data-urlencode "key=$KEY" -H "X-Key: <$KEY>" -u "ann:$KEY"'
    body = box.curl(f"{options} https://web.test/mirror", inspected=True)
    request = internet.requests[-1]
    assert request["headers"]["Accept-Encoding"] == "identity"
    expected = f"{request['path']}\n{request['headers']}"
    for form in value, quote(value, safe=""), base64.b64encode(f"ann:{value}".encode()).decode():
        assert form in expected
        expected = expected.replace(form, "*" * len(form))
    assert body == expected


def test_a_rules_secret_is_masked_too_and_its_literal_values_are_not(make, internet):
    name, value = f"key-{secrets.token_hex(4)}", secrets.token_hex(16)
    e2b.Secret.create(name, f"{value}\n")
    headers = {"First": "a literal", "Echo": f"Bearer {e2b.Secret.fill(name)}", "Last": "another"}
    box = make(network={"rules": {"web.test": sets(**headers)}})
    reply = box.curl("-i https://web.test/mirror", inspected=True)
    assert internet.requests[-1]["headers"]["Echo"].strip() == f"Bearer {value}"
    assert value not in reply
    for line in "First: a literal", f"Echo: Bearer {'*' * len(value)}", "Last: another":
        assert line in reply
    # That the rule names it gives the sandbox no use of it.
    own_use = f"-H 'Mine: {e2b.Secret.fill(name)}' https://web.test/hello"
    assert seen_by_server(internet, box, own_use)["headers"]["Mine"] == e2b.Secret.fill(name)


def test_a_request_has_a_limit_on_secrets(make, internet):
    keys = {f"K{n}": e2b.Secret.fill(new_secret(hosts="web.test")[0]) for n in range(9)}
    box = make(envs=keys)
    fields = [f'-H "{key}: ${key}"' for key in keys]
    assert box.curl(f"{' '.join(fields[1:])} https://web.test/hello", True) == HELLO
    assert "more than 8 secrets" in box.curl(f"{' '.join(fields)} https://web.test/hello", True)
    assert "more than 8 secrets" in box.update(rules={"web.test": sets(**keys)}).text
    assert box.update(rules={"web.test": sets(**keys | {"K0": keys["K1"]})}).status_code == 204


def test_secrets_cannot_make_a_head_of_any_size(make, internet):
    name = f"key-{secrets.token_hex(4)}"
    e2b.Secret.create(name, "v" * 16000, metadata={"hosts": "web.test"})
    box = make(envs={"KEY": e2b.Secret.fill(name)})
    internet.requests.clear()
    for options in (' -H "A: $KEY"', ' -G --data-urlencode "a=$KEY"'):
        assert "head is too long" in box.curl(f"{options * 50} https://web.test/hello", True)
    assert internet.requests == []


def test_a_body_that_the_server_ignores_cannot_take_in_the_next_request(make, internet):
    """To the stand-in, the body of a GET is the start of another request."""
    box = make(network={"rules": {"web.test": sets(Token="t")}})
    internet.requests.clear()
    first = "-X GET -d $'GET /smuggled HTTP/1.1\r\nA: ' https://web.test/hello"
    assert box.curl(f"{first} --next https://web.test/hello/next", inspected=True) == HELLO * 2
    with_token = [request["path"] for request in internet.requests if request["headers"]["Token"]]
    assert with_token == ["/hello", "/hello/next"]


def test_the_switchs_account_is_told_only_its_sandboxes_secrets(make, own):
    (given, value), (other, _) = (new_secret(hosts="web.test") for _ in range(2))
    box = make(envs={"KEY": e2b.Secret.fill(given)})

    def reveal(sandbox_id, name):
        return "Secrets/Reveal", {1: "default", 2: {1: e2b.Secret.fill(name)}, 3: sandbox_id}

    user = (own.home / "vswitch/ports").stat().st_uid
    with LocalLink(own.home / "run/scheduler.sock", user) as link:
        assert link.call(*reveal(box.id, given)) == {1: value.encode()}
        as_node = [("NodeRegistry/Heartbeat", {1: {1: "new"}}), ("Members/Sync", {3: "node"})]
        for call in (reveal(box.id, other), reveal("missing", given), *as_node):
            with pytest.raises(Refused) as refusal:
                link.call(*call)
            assert refusal.value.code == FORBIDDEN


def memory_of(pid):
    """What a process has written: its anonymous and its private, writable mappings."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(number, 16) for number in span.split("-"))
            for at in range(start, end, 1 << 24) if permissions.startswith("rw") else []:
                with contextlib.suppress(OSError):
                    memory.seek(at)
                    yield memory.read(min(end - at, (1 << 24) + 64))


def processes_beside(pid):
    wanted = Path(f"/proc/{pid}/ns/pid").readlink()
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [folder.name] * ((folder / "ns/pid").readlink() == wanted)
    return found


def test_no_trace_of_a_credential_is_in_the_sandbox_or_on_disk(make, internet, own, backend):
    name, stored = new_secret(hosts="web.test")
    literal, control = secrets.token_hex(16), secrets.token_hex(16)
    box = make(
        envs={"KEY": e2b.Secret.fill(name), "CONTROL": control},
        network={"rules": {"web.test": sets(Literal=literal, Stored=e2b.Secret.fill(name))}},
    )
    request = seen_by_server(
        internet, box, '-H "Filled: $KEY" --trace-ascii /var/tmp/trace https://web.test/hello'
    )
    assert [request["headers"][h] for h in ("Literal", "Stored", "Filled")] == [
        literal,
        stored,
        stored,
    ]
    box.run("env >/var/tmp/environment; sync")
    box.sandbox.create_snapshot()
    wanted = [stored, literal, control]

    def found_in(chunks):
        return {text for chunk in chunks for text in wanted if text.encode() in chunk}

    written = "find / -xdev -type f -newer /var/tmp/probe.py -exec cat {} + | base64"
    assert found_in([base64.b64decode(box.run(written, user="root"))]) == {control}
    assert found_in([box.run("env", user="root").encode()]) == {control}
    if backend == "container":
        pids = processes_beside(box.host_pid())
    else:
        pids = subprocess.check_output(
            ["pgrep", "-f", "^(runsc-|[^ ]*cube-vmm)"], text=True
        ).split()
    assert found_in(chunk for pid in pids for chunk in memory_of(pid)) == {control}

    paths = ("", "/network/log", "/logs")
    replies = [own.api("GET", f"/sandboxes/{box.id}{path}").content for path in paths]
    assert found_in(replies) <= {control}
    assert found_in(chunk for path in files_of(own.home) for chunk in data_of(path)) == {control}


def files_of(home):
    """Logs, databases, records and snapshots, but not the images that templates brought."""
    command = ["find", home, "-xdev", "-type", "f", "!", "-name", "*.erofs", "-print0"]
    return subprocess.run(command, capture_output=True).stdout.split(b"\0")[:-1]


def data_of(path):
    """Passes over holes, and ends if the file goes."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        at = 0
        while True:
            start = os.lseek(file.fileno(), at, os.SEEK_DATA)
            at = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), at - start, start)


@pytest.mark.parametrize("tls", [False, True])
def test_tcp_leaves_through_the_tenants_proxy_or_not_at_all(make, internet, tls):
    proxy = {"address": f"proxy.test:{SOCKS_PORT}", "username": "ann", "password": "sesame"}
    if tls:
        proxy["address"] = f"{NAME_SERVER}:{SOCKS_TLS_PORT}"
        proxy["tls"] = {
            "enabled": True,
            "serverName": "proxy.test",
            "caCert": internet.ca.read_text(),
        }
    box = make()
    policy = {"denyOut": ["0.0.0.0/0"], "allowOut": ["web.test", OTHER], "egressProxy": proxy}
    assert box.update(**policy, rules={"web.test": sets(Token="t")}).status_code == 204
    internet.tunnels.clear()
    assert seen_by_server(internet, box, "https://web.test/hello")["headers"]["Token"] == "t"
    assert box.probe(f"tcp('{OTHER}')", f"tcp('{NAME_SERVER}')") == ["reached", "refused"]
    assert internet.tunnels == [("ann:sesame", "web.test", 443), ("ann:sesame", OTHER, 7)]
    shown = box.api.send("GET", f"/sandboxes/{box.id}")
    assert shown.json()["network"]["egressProxy"]["username"] == "ann"
    assert "sesame" not in shown.text

    box.update(egressProxy={"address": f"{NAME_SERVER}:9"})
    assert box.probe(f"tcp('{OTHER}')") == ["refused"]
