"""`cubectl run`, boxes and libcubicle, as an ordinary user of an installed tree."""

import contextlib
import fcntl
import json
import os
import pty
import random
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from harness import ROOT, images, scaled, wait_until
from harness.internet import ECHO_PORT, NODE, OTHER, PRIVATE, WEB, Internet
from harness.user import SUBORDINATE, UID, User

pytestmark = pytest.mark.on_host
containers = pytest.mark.only("container", "it is about a container's own means")
microvms = pytest.mark.only("microvm", "it is about the VMM")


@pytest.fixture(scope="module")
def account(pytestconfig, backend):
    if backend not in ("container", "microvm"):
        pytest.skip(f"`cubectl run` has no backend {backend}")
    return User(backend, pytestconfig.option.sanitize)


@pytest.fixture(scope="module")
def user(account):
    with account as tester:
        tester.image = tester.archive("busybox", images.tar(images.file("old/file", "old")))
        yield tester


@pytest.fixture(scope="module")
def internet(tmp_path_factory, user):
    with Internet(tmp_path_factory.mktemp("internet")) as world:
        world.serve_echo([NODE])
        trusted = user.folder / "ca.pem"
        trusted.write_text(world.ca.read_text())
        world.env = world.settings | {"CUBE_NETWORK_TRUST": trusted}
        yield world


def words(user, script, *flags):
    source = [] if {"--image", "--template"} & set(flags) else ["--image", user.image]
    backend = ["--backend", user.backend]
    return ["cubectl", "run", "--quiet", *backend, *source, *flags, "--", "sh", "-c", script]


def attempt(user, script, *flags, **options):
    return user.run(*words(user, script, *flags), **options)


def sh(user, script, *flags, **options):
    done = attempt(user, script, *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(user, *flags, **options):
    done = attempt(user, "echo ran", *flags, **options)
    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    return done.stderr


@contextlib.contextmanager
def running(user, script, *flags, **options):
    """A run whose script has printed `ready`."""
    with user.start(*words(user, script, *flags), **options) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield process
        finally:
            process.kill()
    wait_until(lambda: not user.processes(), "the sandbox to go")


def boxes(user):
    return {b["name"]: b for b in json.loads(user.run("cubectl", "box", "list", "--json").stdout)}


def test_streams_and_status_pass_through(user):
    data = random.Random(1).randbytes(3 << 20)
    done = attempt(user, "cat; echo oops >&2; exit 42", input=data, text=False)
    assert (done.returncode, done.stderr) == (42, b"oops\n")
    assert done.stdout == data


def test_it_says_which_sandbox_it_chose(user):
    done = user.run("cubectl", "run", "--image", user.image, "--", "no-such-program")
    kind = {"container": "a rootless container", "microvm": "a microVM"}[user.backend]
    assert f"running in {kind}" in done.stderr
    assert done.returncode == 127 and "no-such-program" in done.stderr


def test_output_that_nobody_reads_ends_the_command_though_input_is_unread(user):
    with running(user, "echo ready; exec yes") as process:
        process.stdin.write("never read")
        process.stdin.flush()
        process.stdout.close()
        assert process.wait(scaled(60)) == 128 + signal.SIGPIPE


def test_signals_pass_through(user):
    traps = "; ".join(f"trap 'echo {name}' {name}" for name in ("INT", "HUP", "USR1"))
    with running(user, f"{traps}; echo ready; while :; do sleep 0.05; done") as process:
        for name in ("INT", "HUP", "USR1"):
            process.send_signal(getattr(signal, f"SIG{name}"))
            assert process.stdout.readline() == f"{name}\n"
        process.terminate()
        assert process.wait(scaled(60)) == 128 + signal.SIGTERM


@containers
def test_stopping_cubectl_stops_the_command(user):
    def states():
        watched = [p for p, (name, _) in user.processes().items() if name in ("cubectl", "cat")]
        return {Path(f"/proc/{pid}/stat").read_text().split()[2] for pid in watched}

    with running(user, "echo ready; exec /bin/cat") as process:
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: states() == {"T"}, "both to stop")
        process.send_signal(signal.SIGCONT)
        assert process.communicate("again")[0] == "again"


def test_the_terminal_passes_through_and_is_restored(user):
    ours, theirs = pty.openpty()
    usual, seen = termios.tcgetattr(theirs), bytearray()

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(text):
        while text not in seen:
            assert select.select([ours], [], [], scaled(60))[0], seen
            seen.extend(os.read(ours, 4096))

    resize(31, 101)
    script = "trap 'stty size' WINCH; read name; echo $name $TERM $(stty size); while :; do sleep 0.05; done"
    with user.start(
        *words(user, script),
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        env={"TERM": "vt220"},
        start_new_session=True,
        before=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        wait_until(lambda: termios.tcgetattr(theirs) != usual, "raw mode")
        os.write(ours, b"ada\r")
        expect(b"ada vt220 31 101")
        resize(40, 120)
        expect(b"40 120")
        os.write(ours, b"\x03")
        assert process.wait(scaled(60)) == 128 + signal.SIGINT
    assert termios.tcgetattr(theirs) == usual
    os.close(ours)
    os.close(theirs)


def test_the_home_and_the_hosts_processes_are_not_visible(user):
    (user.home / "private-note").write_text("private")
    script = f"""
        test ! -e {user.home} && test ! -e /proc/1/root{user.home} && test ! -e /../{user.home} || echo HOME
        find / -xdev -name private-note
        cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ | tr '\\0' '\\n' | grep 'TELL[T]ALE\\|py[t]est'
        ls -l /proc/[0-9]*/fd/ | grep '{user.folder}'
        hostname"""
    assert sh(user, script, env={"TELLTALE": "1"}) == "sandbox\n"


@containers
def test_a_container_has_the_walls_of_the_nodes(user):
    script = """
        grep -E '^(Seccomp|CapBnd):' /proc/self/status | cut -f2
        for try in 'mount -t tmpfs x /tmp' 'unshare -U true' 'mknod /tmp/disk b 8 0' 'hostname x' \\
            'echo 1 >/proc/sys/vm/drop_caches' 'grep . /proc/kallsyms' 'ls /sys/firmware/*'; do
            sh -c "$try" 2>/dev/null && echo "$try"
        done
        for kind in user mnt pid net ipc uts cgroup; do readlink /proc/self/ns/$kind; done"""
    bounds, mode, *namespaces = sh(user, script).splitlines()
    assert mode == "2" and not int(bounds, 16) & 1 << 21
    assert len(namespaces) == 7
    assert not set(namespaces) & {os.readlink(ns) for ns in Path("/proc/self/ns").iterdir()}


@microvms
def test_the_vmm_is_jailed_without_root(user):
    with running(user, "echo ready; exec cat"):
        [(pid, uid)] = [(p, u) for p, (name, u) in user.processes().items() if name == "cube-vmm"]
        status = Path(f"/proc/{pid}/status").read_text()
        assert uid == SUBORDINATE[-1]
        for line in (r"Groups:\s*", r"CapPrm:\s0+", r"Seccomp:\s2", r"NoNewPrivs:\s1"):
            assert re.search(f"^{line}$", status, re.M), status
        assert os.listdir(f"/proc/{pid}/root") == []
        assert re.search(r"^NSpid:.*\s1$", status, re.M), status


def test_mounts_are_read_only_unless_asked(user):
    source, results = user.own(user.home / "source", 0o700), user.own(user.home / "results")
    (source / "input").write_text("given\n")
    script = """
        cat /src/input; echo made >/out/deep/file
        echo x 2>/dev/null >/src/new || echo refused
        mount -o remount,rw /src 2>/dev/null; echo x 2>/dev/null >/src/new || echo refused"""
    flags = ["--mount", "source:/src", "--mount", f"{results}:/out/deep:rw"]
    assert sh(user, script, *flags) == "given\nrefused\nrefused\n"
    assert (results / "file").read_text() == "made\n" and (results / "file").stat().st_uid == UID
    assert not (source / "new").exists()


@containers
def test_a_mount_of_the_home_leaves_out_other_sandboxes(user):
    script = "ls -a /home/me/.local/share/cubicle/embedded; touch /home/me/.local/seen"
    assert sh(user, script, "--mount", ".:/home/me:rw") == ".\n..\n"
    assert (user.home / ".local/seen").exists()


def test_environment_user_and_workdir(user):
    flags = ["--env", "A=b=c d", "--env", "MINE", "--user", "app", "--workdir", "/old"]
    script = 'echo "$A,$MINE,$OTHER,$(id -u):$(id -g),$PWD"'
    assert sh(user, script, *flags, env={"MINE": "m", "OTHER": "o"}) == "b=c d,m,,1234:4321,/old\n"


def test_an_image_keeps_its_settings_and_files(user):
    layer = images.tar(
        images.folder("sealed", 0o500, uid=1234),
        images.file("sealed/secret", "s", 0o000, uid=1234, gid=4321),
        images.hardlink("twin", "sealed/secret"),
        images.file("setuid", "", 0o4755),
    )
    image = user.archive("own", layer, User="app", WorkingDir="/tmp", Env=["FROM=image"])
    script = "echo $FROM $(id -un) $PWD; stat -c '%a %u %g %h' /twin /setuid; stat -c %a /sealed"
    expected = "image app /tmp\n0 1234 4321 2\n4755 0 0 1\n500\n"
    assert sh(user, script, "--image", image) == expected


@pytest.mark.slow
def test_an_image_is_pulled_once_unless_asked_again(user):
    def version(text):
        return images.Image(images.busybox_layer(), images.tar(images.file("version", text)))

    with images.Registry(private=True) as registry:
        env = {"CUBE_BUILD_REGISTRY_CA": shutil.copy(registry.ca, user.folder)}
        name = registry.push("tool:1", version("first"))
        assert "credentials" in refusal(user, "--image", name, env=env)
        env["CUBE_LOGIN"] = f"{registry.USER}:{registry.PASSWORD}"
        assert sh(user, "cat /version", "--image", name, env=env) == "first"
        registry.push("tool:1", version("second"))
        assert sh(user, "cat /version", "--image", name, env=env) == "first"
        assert sh(user, "cat /version", "--image", name, "--pull", env=env) == "second"
        assert "no such image" in refusal(user, "--image", f"{registry.host}/none:1", env=env)


def test_the_time_out_ends_it_even_if_its_output_is_stuck(user):
    with user.start(*words(user, "trap '' TERM; exec yes", "--timeout", scaled(1))) as process:
        assert process.wait(scaled(60)) == 124
        assert "time-out" in process.stderr.read()


def test_memory_is_limited(user):
    script = "dd if=/dev/zero of=/dev/null bs={}M count=1"
    sh(user, script.format(20), "--memory", 128, delegated=True)
    assert attempt(user, script.format(200), "--memory", 128, delegated=True).returncode != 0


def test_processors_are_limited(user):
    with running(user, "echo ready; nproc; exec cat", "--cpus", 1, delegated=True) as process:
        if user.backend == "microvm":
            assert process.stdout.readline() == "1\n"
            return
        [agent] = [p for p, (name, _) in user.processes().items() if name == "cube-agent"]
        groups = Path(f"/proc/{agent}/cgroup").read_text()
        legacy = re.search(r":cpu(,cpuacct)?:(.*)", groups)
        path = f"cpu{legacy[2]}/cpu.cfs_quota_us" if legacy else f"{groups[3:].strip()}/cpu.max"
        assert Path(f"/sys/fs/cgroup/{path}").read_text().split()[0] == "100000"


def test_processes_are_limited_or_it_says_why_not(user):
    if user.backend == "microvm":
        assert "cannot be enforced" in refusal(user, "--processes", 20)
        return
    script = "for i in $(seq {}); do sleep 60 & done"
    sh(user, script.format(5), "--processes", 20, delegated=True)
    assert "fork" in attempt(user, script.format(30), "--processes", 20, delegated=True).stderr


def test_the_disk_is_limited(user):
    script = (
        "dd if=/dev/zero of=/a bs=1M count=8 && ! dd if=/dev/zero of=/b bs=1M count=40 conv=fsync"
    )
    done = attempt(user, script, "--disk", 32)
    if "before Linux 6.6" in done.stderr:
        pytest.skip("this kernel cannot limit a container's disk")
    assert done.returncode == 0 and "No space" in done.stderr


@containers
def test_a_limit_that_cannot_be_enforced_is_refused(user):
    for flag in ("--memory", "--cpus", "--processes"):
        said = refusal(user, flag, 64)
        assert f"{flag} cannot be enforced" in said and "systemd-run" in said
    assert "--disk cannot be enforced" in refusal(user, "--disk", 64, "--box", "bounded")
    assert "bounded" not in boxes(user)
    assert "no microVM can run here" in refusal(user, "--backend", "microvm")


def test_a_published_port_reaches_loopback_inside(user):
    script = "echo hello >/tmp/index.html; httpd -p 127.0.0.1:80 -h /tmp; echo ready; exec cat"
    with running(user, script, "--publish", "18080:80"):
        with socket.create_connection(("127.0.0.1", 18080), scaled(60)) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile().read().endswith("hello\n")
        assert "listen on 127.0.0.1:18080" in refusal(user, "--publish", 18080)
        listening = subprocess.check_output(["ss", "-Hltn", "sport = 18080"], text=True)
        assert "127.0.0.1:18080" in listening


def reach(*urls):
    return "; ".join(f"wget -qO- {url}/hello 2>/dev/null || printf no; echo" for url in urls)


def test_there_is_no_network_unless_asked(user, internet):
    before = len(internet.queries)
    script = reach("http://web.test", f"http://{WEB}") + "; ip route"
    assert sh(user, script, env=internet.env) == "no\nno\n"
    assert len(internet.queries) == before


def test_only_allowed_domains_are_reached_or_looked_up(user, internet):
    del internet.queries[:]
    urls = ["api.web.test", "other.test", WEB, OTHER, "inside.web.test"]
    script = (
        reach(*(f"http://{url}" for url in urls)) + "; nslookup data.other.test 203.0.113.53 >&2; :"
    )
    done = attempt(user, script, "--allow", "*.web.test", env=internet.env | {"CUBE_LOG": "info"})
    assert done.stdout == f"hello from {WEB}\nno\nno\nno\nno\n", done.stderr
    assert "denied dns other.test" in done.stderr
    assert set(internet.queries) == {"api.web.test", "inside.web.test"}


def test_the_internet_leaves_out_the_host_and_private_ranges_unless_named(user, internet):
    data = random.Random(2).randbytes(2 << 20)
    (internet.files / "large").write_bytes(data)
    script = f"""
        {reach("http://other.test", f"http://{PRIVATE[0]}", f"http://{PRIVATE[1]}")}
        for host in {NODE} 192.0.0.1; do echo reached | nc $host {ECHO_PORT} 2>/dev/null; done
        wget -qO /large http://web.test/large; nc {WEB} {ECHO_PORT} </large | sha256sum
        nslookup -timeout=1 -type=a -port={ECHO_PORT} datagram.test {OTHER} >&2; :"""
    said = sh(user, script, "--internet", "--allow", PRIVATE[1], env=internet.env)
    digest = images.digest(data).removeprefix("sha256:")
    assert said == f"hello from {OTHER}\nno\nhello from {PRIVATE[1]}\n{digest}  -\n"
    assert any(b"datagram" in data for _, data in internet.datagrams)


@pytest.mark.slow
def test_the_base_template_gets_a_secret_that_it_never_sees(user, internet):
    script = """
        echo "$TOKEN"; grep -rls 'swordf[i]sh' /proc/[0-9]*/environ /dev/cubicle
        curl -sS -H "Authorization: Bearer $TOKEN" https://api.web.test/hello; echo
        curl -sSk -H "Authorization: Bearer $TOKEN" https://other.test/hello; echo
        su user -c 'sudo id -u'"""
    flags = ["--template", "base", "--secret", "TOKEN@api.web.test", "--allow", "other.test"]
    said = sh(user, script, *flags, env=internet.env | {"TOKEN": "swordfish"})
    placeholder = "${e2b.secrets.token}"
    assert said == f"{placeholder}\nhello from {WEB}\nhello from {OTHER}\n0\n"
    sent = [request["headers"]["Authorization"] for request in internet.requests[-2:]]
    assert sent == ["Bearer swordfish", f"Bearer {placeholder}"]


def test_the_network_stack_has_no_rights_and_no_secret(user, internet):
    flags = ["--secret", "TOKEN@web.test"]
    with running(user, "echo ready; exec cat", *flags, env={"TOKEN": "swordfish"}):
        jailed = ("cube-vswitch", SUBORDINATE[-1])
        [stack] = [Path(f"/proc/{p}") for p, who in user.processes().items() if who == jailed]
        assert b"swordfish" not in (stack / "environ").read_bytes()
        assert re.search(r"^CapPrm:\s0+$", (stack / "status").read_text(), re.M)
        assert re.search(r"^Seccomp:\s2$", (stack / "status").read_text(), re.M)
        [switch] = [p for p, who in user.processes().items() if who == ("cube-vswitch", UID)]
        assert re.search(r"^CapPrm:\s0+$", Path(f"/proc/{switch}/status").read_text(), re.M)
        assert os.readlink(stack / "root").endswith("(deleted)")
        assert os.readlink(stack / "ns/net") != os.readlink("/proc/self/ns/net")


@pytest.mark.parametrize("victim", ["cubectl", "cube-box"])
def test_sigkill_ends_the_sandbox_and_leaves_nothing(user, internet, victim):
    flags = ["--mount", f"{user.etc}:/mnt", "--allow", "web.test"]
    with running(user, "setsid sleep 600 & echo ready; exec sleep 600", *flags):
        # The first with that name is the one that the caller started.
        os.kill(min(p for p, (n, _) in user.processes().items() if n == victim), signal.SIGKILL)
        wait_until(lambda: not user.processes(), "every process to end")
    for table in Path("/proc").glob("[0-9]*/mounts"):
        with contextlib.suppress(OSError):
            assert "lowerdir=/proc/self" not in table.read_text()
    if victim == "cube-box":
        sh(user, "true")
    assert not list((user.store / "node/machines").iterdir())


def test_a_box_keeps_its_files_and_is_copied_and_removed(user):
    script = "rm -r /old /bin/vi; mkdir /old; echo one >/kept; chown app /kept"
    sh(user, script, "--box", "first")
    assert user.run("cubectl", "box", "copy", "first", "second").returncode == 0
    assert "already" in user.run("cubectl", "box", "copy", "first", "second").stderr
    assert user.run("cubectl", "box", "prune").returncode == 0
    look = "ls /old; ls /bin | grep -x vi; stat -c %U /kept; cat /kept"
    assert sh(user, f"echo two >>/kept; {look}", "--box", "second") == "app\none\ntwo\n"
    alone = user.run("cubectl", "run", "--box", "first", "--", "sh", "-c", look)
    assert alone.stdout == "app\none\n"
    assert "stays on" in refusal(user, "--box", "first", "--template", "base")
    listed = boxes(user)["second"]
    assert (listed["backend"], listed["source"]) == (user.backend, user.image)
    assert user.run("cubectl", "box", "remove", "first", "second").returncode == 0
    assert not {"first", "second"} & boxes(user).keys()
    assert "no box named" in user.run("cubectl", "box", "remove", "first").stderr
    assert not list((user.store / "node/scratch").iterdir())


def test_a_box_has_one_run_at_a_time_and_outlives_a_kill(user):
    with running(user, "echo one >/log; echo ready; exec cat", "--box", "busy"):
        commands = [
            words(user, "echo two >/log", "--box", "busy"),
            ["cubectl", "box", "copy", "busy", "other"],
            ["cubectl", "box", "remove", "busy"],
        ]
        for rival in [user.start(*command) for command in commands]:
            assert "the box busy is in use" in rival.communicate()[1]
        assert boxes(user)["busy"]["state"] == "running"
        assert "while a sandbox runs" in user.run("cubectl", "box", "prune").stderr
    assert sh(user, "cat /log", "--box", "busy") == "one\n"


@containers
def test_runs_that_race_for_a_new_box_lose_nothing(user):
    script = "n=$(cat /count 2>/dev/null); echo $((n + 1)) >/count"
    rivals = [user.start(*words(user, script, "--box", "raced")) for _ in range(6)]
    said = [rival.communicate()[1] for rival in rivals]
    assert all(not text or "in use" in text for text in said) and "" in said
    assert sh(user, "cat /count", "--box", "raced") == f"{said.count('')}\n"


@containers
def test_a_box_of_a_later_format_is_refused_and_can_be_removed(user):
    sh(user, "true", "--box", "later")
    with open(user.store / "boxes/later/record", "r+b") as record:
        record.write(b"CUBN\x09")
    assert "format version 9" in refusal(user, "--box", "later")
    assert boxes(user)["later"]["state"] == "damaged"
    assert user.run("cubectl", "box", "remove", "later").returncode == 0


@containers
def test_an_image_cannot_lead_a_mount_out_of_its_root(user):
    image = user.archive("crooked", images.tar(images.symlink("dev", str(user.home))))
    assert "/dev is not a folder" in refusal(user, "--image", image)


@containers
def test_missing_subordinate_ids_are_named_with_the_remedy(user):
    for table, text in [("subuid", ""), ("subgid", f"tester:{SUBORDINATE[0]}:1000\n")]:
        usual = (user.etc / table).read_text()
        (user.etc / table).write_text(text)
        try:
            said = refusal(user)
        finally:
            (user.etc / table).write_text(usual)
        assert f"/etc/{table} gives tester" in said and "usermod --add-subuids" in said
    assert "package uidmap" in refusal(user, env={"PATH": user.prefix / "bin"})


@containers
def test_user_namespaces_that_are_off_are_named_with_the_remedy(user):
    off = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    done = user.run(
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        off,
        "-",
        *words(user, "echo ran"),
        env={"CUBE_HOME": user.home},
    )
    assert (done.returncode, done.stdout) == (125, "")
    assert "user namespaces are off" in done.stderr and "user.max_user_namespaces=" in done.stderr


@containers
def test_bad_flags_are_named(user):
    for flags, cause in [
        (["--mount", "/nowhere:/x"], "--mount: /nowhere: No such file"),
        (["--mount", "/etc/passwd:/x"], "is not a folder"),
        (["--mount", "/etc:/x:wr"], "FOLDER:/PATH:rw"),
        (["--mount", "/etc:/x/../proc"], "nothing can be mounted on /proc"),
        (["--memory", "1G"], '--memory: "1G" is not a number'),
        (["--publish", "0"], "--publish: it is not"),
        (["--allow", "https://web.test"], "is not a domain"),
        (["--allow", "127.0.0.1"], "is reserved"),
        (["--env", "UNSET"], "UNSET is not set"),
        (["--secret", "KEY=swordfish"], "--secret: it is not NAME@DOMAIN"),
        (["--box", "../up"], "cannot name a box"),
        (["--template", "nothing"], "'nothing' not found"),
        (["--image", "/etc/passwd"], "image /etc/passwd: "),
        (["--user", "nobody-here"], "nobody-here"),
    ]:
        assert cause in refusal(user, *flags)


@containers
def test_root_gets_a_container_that_has_no_host_root(user, tmp_path):
    command = words(user, "head -1 /proc/self/uid_map; touch /out/made", "--mount", ".:/out:rw")
    # Only root's capabilities let it into the user's home.
    env = {"PATH": str(user.prefix / "bin"), "CUBE_HOME": str(user.home / "roots")}
    said = subprocess.check_output(command, env=env, cwd=tmp_path, text=True, input="")
    assert int(said.split()[1]) > 1 << 28
    assert (tmp_path / "made").stat().st_uid == 0


def build(user, name, source):
    (user.home / f"{name}.c").write_text(source)
    [line] = re.findall(r"^cc .*pkg-config.*", (ROOT / "docs/embedded.md").read_text(), re.M)
    env = os.environ | {"PKG_CONFIG_PATH": str(user.prefix / "lib/pkgconfig")}
    command = line.replace("hello", name) + " -Wall -Werror"
    subprocess.run(["sh", "-c", command], env=env, cwd=user.home, check=True)
    return lambda *arguments: user.run(f"./{name}", *arguments)


def test_the_program_in_the_docs_builds_and_runs(user):
    [source] = re.findall(r"```c\n(.*?)```", (ROOT / "docs/embedded.md").read_text(), re.S)
    assert source.count("\n") < 30
    done = build(user, "hello", source)(user.image)
    assert (done.returncode, done.stdout) == (0, "hello from sandbox\n"), done.stderr
    assert user.backend in done.stderr


@containers
def test_handles_are_independent_and_survive_failures(user):
    source = (ROOT / "tests/e2e/embedded_handles.c").read_text().replace("cubectl/library/", "")
    done = build(user, "handles", source)(user.image)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@containers
def test_the_library_exports_its_api_alone_and_has_no_state_or_exit(user):
    def symbols(*flags):
        table = subprocess.check_output(
            ["nm", *flags, user.prefix / "lib/libcubicle.so"], text=True
        )
        return [line.split()[-2:] for line in table.splitlines()]

    declared = re.findall(
        r"^\w.*?\b(cubicle_\w+)\(", (user.prefix / "include/cubicle.h").read_text(), re.M
    )
    exported = {name for kind, name in symbols("-D", "--defined-only") if kind != "A"}
    assert exported == {f"{name}@@CUBICLE_1" for name in declared}
    used = {name.split("@")[0] for _, name in symbols("-D", "--undefined-only")}
    assert not used & {"exit", "_exit", "abort", "sigaction", "signal", "pthread_create"}
    assert [
        name
        for kind, name in symbols()
        if kind in "bB" and not name.startswith(("completed.", "__bss", "_end"))
    ] == []
    assert os.readlink(user.prefix / "lib/libcubicle.so") == "libcubicle.so.1"
