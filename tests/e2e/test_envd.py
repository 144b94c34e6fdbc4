"""envd's protocol where the SDKs do not go, and the agent under clients that misbehave."""

import base64
import gzip
import hashlib
import json
import socket
import uuid

import pytest
from e2b import NotEnoughSpaceException
from harness import wait_until
from harness.envd import Envd, envelope, envelopes, sdk_sandbox

MIB = 1 << 20
RAW = {"Content-Type": "application/octet-stream"}


@pytest.fixture(scope="module")
def box(cluster):
    with sdk_sandbox("sync") as made:
        yield made


@pytest.fixture
def envd(cluster, box):
    with Envd(cluster, box) as client:
        yield client


@pytest.fixture
def path():
    return f"/tmp/{uuid.uuid4().hex}/file"


def run(box, command):
    return box.commands.run(command, user="root", timeout=0).stdout


def agent_memory(box):
    return int(run(box, "awk '/RssAnon/ {print $2}' /proc/1/status")) * 1024


def output_of(event):
    return base64.b64decode(event.get("event", {}).get("data", {}).get("stdout", ""))


def pid_of(events):
    return next(events)["event"]["start"]["pid"]


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def test_binary_form(envd):
    request = field(1, field(1, b"printf") + field(2, rb"\211PNG"))
    headers = {"Content-Type": "application/connect+proto"}
    reply = envd.post("/process.Process/Start", content=envelope(request), headers=headers)
    _, data, end, closing = envelopes([reply.content])
    assert data == (0, field(1, field(2, field(1, b"\x89PNG"))))
    assert end == (0, field(1, field(3, b"\x10\x01" + field(3, b"exit status 0"))))
    assert closing == (2, b"{}")

    headers = {"Content-Type": "application/proto"}
    reply = envd.post("/filesystem.Filesystem/Stat", content=field(1, b"/etc"), headers=headers)
    assert field(1, b"etc") + b"\x10\x02" + field(3, b"/etc") in reply.content


def test_streamed_input_by_tag_and_its_close(envd):
    process = {"process": {"tag": uuid.uuid4().hex}}
    with envd.start("cat", **process["process"]) as events:
        pid_of(events)
        steps = [{"start": process}, {"data": {"input": {"stdin": "YQ=="}}}, {"keepalive": {}}]
        body = b"".join(envelope(json.dumps(step).encode()) for step in [*steps, steps[1]])
        headers = {"Content-Type": "application/connect+json"}
        reply = envd.post("/process.Process/StreamInput", content=body, headers=headers)
        assert list(envelopes([reply.content])) == [(0, b"{}"), (2, b"{}")]
        assert envd.post("/process.Process/CloseStdin", json=process).json() == {}
        assert b"".join(map(output_of, events)) == b"aa"


def test_sigterm_can_be_handled_and_the_end_is_told_to_a_late_client(envd):
    with envd.start("trap 'exit 7' TERM; echo ready; while :; do sleep 9 & wait; done") as events:
        process = {"process": {"pid": pid_of(events)}}
        next(events)
        envd.post("/process.Process/SendSignal", json=process | {"signal": "SIGNAL_SIGTERM"})
        *_, end, _ = events
    assert end["event"]["end"]["exitCode"] == 7
    with envd.events("process.Process/Connect", process) as events:
        assert list(events)[1] == end


def test_time_out_ends_the_command_and_its_children(envd, box):
    with envd.start("sleep 7002; true", headers={"Connect-Timeout-Ms": "200"}) as events:
        *_, closing = events
    assert closing["error"]["code"] == "deadline_exceeded"
    wait_until(lambda: run(box, "pgrep --full --exact 'sleep 7002' || true") == "")


def test_quiet_stream_gets_keepalives(envd):
    with envd.start("cat", headers={"Keepalive-Ping-Interval": "1"}) as events:
        pid = pid_of(events)
        assert next(events) == {"event": {"keepalive": {}}}
    envd.post("/process.Process/CloseStdin", json={"process": {"pid": pid}})


@pytest.mark.parametrize(
    "method, body, status, words",
    [
        ("process.Process/Invented", "{}", 501, "no method Invented"),
        ("process.Process/SendSignal", "{", 400, "not a JSON object"),
        ("process.Process/SendSignal", "{}", 400, "names no process"),
        ("process.Process/SendInput", '{"process": {"pid": -1}}', 400, "'pid' must be"),
        ("process.Process/Start", "{}", 415, "connect+json"),
        ("filesystem.Filesystem/Stat", '{"path": "/", "fromTheFuture": [1]}', 200, "DIRECTORY"),
        ("filesystem.Filesystem/Stat", r'{"path": "/etc\u0000x"}', 400, "NUL"),
        ("filesystem.Filesystem/Stat", '{"path": "~other"}', 400, "cannot expand"),
        ("filesystem.Filesystem/Remove", '{"path": "//."}', 400, "cannot be removed"),
        ("filesystem.Filesystem/RemoveWatcher", '{"watcherId": "x"}', 404, "not found"),
    ],
)
def test_a_client_of_any_age_gets_an_answer_at_once(envd, method, body, status, words):
    reply = envd.post(f"/{method}", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, words in reply.text) == (status, True), reply.text


def test_health_environment_and_metrics(envd, box):
    assert envd.get("/health").status_code == 204
    assert envd.get("/envs").json()["E2B_SANDBOX_ID"] == box.sandbox_id
    metrics = envd.get("/metrics").json()
    assert 0 < metrics["mem_used"] < metrics["mem_total"] and metrics["disk_total"] > 0
    assert envd.get("/envs", headers={"X-Access-Token": "wrong"}).status_code == 401


def test_ranges_and_conditions(envd, path):
    content = bytes(range(256)) * 2048
    envd.post("/files", params={"path": path}, content=content, headers=RAW)

    def get(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return envd.get("/files", params={"path": path}, headers=headers)

    for wanted, part in [
        ("1-3", slice(1, 4)),
        ("500000-", slice(500000, None)),
        ("-5", slice(-5, None)),
    ]:
        reply = get(Range=f"bytes={wanted}")
        assert (reply.status_code, reply.content) == (206, content[part])
    assert get(Range="bytes=0-999999").headers["Content-Range"] == "bytes 0-524287/524288"
    assert get(Range="bytes=524288-").status_code == 416
    assert get(Range="bytes=5-1").content == content
    assert get(Range="bytes=1-3", If_Range='"stale"').content == content
    assert get(If_None_Match=get().headers["ETag"]).status_code == 304
    assert get(Accept_Encoding="gzip").headers["Content-Encoding"] == "gzip"


def test_compose_joins_files_and_removes_them(envd, box, path):
    box.files.write_files([{"path": f"{path}{n}", "data": f"<{n}>"} for n in "12"])
    body = {"source_paths": [f"{path}2", f"{path}1"], "destination": path}
    assert envd.post("/files/compose", json=body).json()["path"] == path
    assert envd.post("/files/compose", json=body).status_code == 404
    assert run(box, f"cat {path}*") == "<2><1>"


def test_failed_upload_leaves_the_old_file_whole(cluster, envd, box, path):
    box.files.write(path, "old")
    listing = f"ls -A $(dirname {path}) | wc -l"
    cut = gzip.compress(bytes(3 * MIB))[:-9]
    reply = envd.post(
        "/files", params={"path": path}, content=cut, headers=RAW | {"Content-Encoding": "gzip"}
    )
    assert (reply.status_code, "cut short" in reply.text) == (400, True)

    fields = {name: value for name, value in envd.headers.items() if name.startswith(("e2b", "x-"))}
    fields |= RAW | {"Host": "sandbox", "Content-Length": 9 * MIB}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    with socket.create_connection(("127.0.0.1", cluster.port + 1)) as client:
        client.sendall(f"POST /files?path={path} HTTP/1.1\r\n{head}\r\n".encode() + bytes(MIB))
        wait_until(lambda: run(box, listing) == "2\n")
        assert [entry.name for entry in box.files.list(path.removesuffix("/file"))] == ["file"]
    wait_until(lambda: run(box, listing) == "1\n")
    assert box.files.read(path) == "old"


def test_full_disk_is_told_as_such(box):
    with pytest.raises(NotEnoughSpaceException):
        box.files.write("/dev/full", "x")


def test_missing_program_is_named_and_leaks_nothing(cluster, sandbox, pytestconfig):
    def descriptors():
        return int(run(sandbox, "ls /proc/1/fd | wc -l"))

    before = descriptors()
    with Envd(cluster, sandbox) as envd:
        for n in range(2000 if pytestconfig.option.thorough else 200):
            request = {"process": {"cmd": "/no/such/program"}} | ({"pty": {}} if n % 2 else {})
            with envd.events("process.Process/Start", request) as events:
                [closing] = events
            assert "'/no/such/program': No such file" in closing["error"]["message"]
    assert descriptors() < before + 10


@pytest.mark.not_on("gvisor", "its /proc counts neither private memory nor bytes written")
def test_endless_output_with_no_client_or_a_stuck_one_takes_no_memory(cluster, sandbox):
    def written(pid):
        return int(sandbox.commands.run(f"awk '/wchar/ {{print $2}}' /proc/{pid}/io").stdout)

    before = agent_memory(sandbox)
    with Envd(cluster, sandbox) as envd, envd.start("exec yes") as events:
        pid = pid_of(events)
        wait_until(lambda: 0 < written(pid) == written(pid))
        assert agent_memory(sandbox) < before + 8 * MIB
    wait_until(lambda: written(pid) > 200 * MIB)
    assert agent_memory(sandbox) < before + 8 * MIB


@pytest.mark.slow
def test_stuck_client_does_not_hold_up_another(envd):
    size = 48 * MIB
    with envd.start(f"read go; head -c {size} /dev/zero") as stuck:
        process = {"process": {"pid": pid_of(stuck)}}
        with envd.events("process.Process/Connect", process) as lively:
            pid_of(lively)
            envd.post("/process.Process/SendInput", json=process | {"input": {"stdin": "Cg=="}})
            assert sum(len(output_of(event)) for event in lively) == size
        *_, closing = stuck
    assert closing["error"]["code"] == "resource_exhausted"


def test_image_without_bash_runs_commands_with_sh(sandbox):
    run(sandbox, "rm /bin/bash")
    assert sandbox.commands.run('echo "$0 ${BASH_VERSION:-dash}"').stdout == "/bin/sh dash\n"


def test_folder_of_the_image_can_be_moved(sandbox):
    listing = "cd {} && find . -printf '%p %y %m %U %s\n' | grep -v ' d ' | sort"
    before = run(sandbox, listing.format("/etc/apt"))
    sandbox.files.rename("/etc/apt", "/opt/apt")
    assert run(sandbox, listing.format("/opt/apt")) == before
    assert not sandbox.files.exists("/etc/apt")


@pytest.mark.slow
def test_large_file_passes_through_in_level_memory(cluster, sandbox):
    piece, count = hashlib.shake_128().digest(MIB), 256
    before = agent_memory(sandbox)
    with Envd(cluster, sandbox) as envd:
        pieces = (piece for _ in range(count))
        envd.post("/files?path=big", content=pieces, headers=RAW).raise_for_status()
        with envd.stream("GET", "/files?path=big") as reply:
            assert [got == piece for got in reply.iter_raw(MIB)] == [True] * count
    peak = int(run(sandbox, "awk '/VmHWM/ {print $2}' /proc/1/status")) * 1024
    assert peak < before + 16 * MIB
