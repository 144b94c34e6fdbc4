"""`cubectl run -- true` as an ordinary user's container, beside Bubblewrap and Podman. All three
run the same files, in turns."""

import json
import statistics

from harness.user import User

from . import Row, benchmark
from .container import hide_second_hierarchy

ROUNDS, ROUNDS_PER_PODMAN = 200, 10

# It runs as the user, so that becoming the user is not timed.
TIMER = """
import json, os, sys, time
commands, times = json.loads(sys.argv[1]), {}
for round in range(-1, int(sys.argv[2])):
    for name, (every, command) in commands.items():
        if round < 0 or round % every == 0:
            began = time.perf_counter()
            status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)[1]
            assert status == 0, command
            times.setdefault(name, []).append((time.perf_counter() - began) * 1000)
print(json.dumps({name: taken[1:] for name, taken in times.items()}))
"""


@benchmark()
def start():
    with User() as user:
        ours = ["cubectl", "run", "--quiet", "--backend", "container", "--", "true"]
        user.run(*ours).check_returncode()
        [root] = map(str, (user.store / "roots").iterdir())
        bwrap = ["bwrap", "--unshare-user", "--unshare-all", "--die-with-parent", "--new-session"]
        bwrap += ["--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev", "true"]
        # With no image to look up, no control group and no network, which is Podman at its quickest.
        podman = ["podman", "--log-level=fatal", "--events-backend=none", "run", "--rm"]
        podman += ["--network=none", "--cgroups=disabled", "--rootfs", f"{root}:O", "true"]
        commands = {"ours": (1, ours), "bwrap": (1, bwrap), "podman": (ROUNDS_PER_PODMAN, podman)}
        done = user.run(
            *["/usr/bin/python3", "-c", TIMER, json.dumps(commands), ROUNDS],
            env={"XDG_RUNTIME_DIR": user.own(user.folder / "run", 0o700)},
            before=hide_second_hierarchy,
        )
        assert done.returncode == 0, done.stderr
    median = {name: statistics.median(taken) for name, taken in json.loads(done.stdout).items()}
    name = "cubectl run -- true, in a container, beside"
    return [
        Row.ratio(f"{name} bwrap", median["ours"], median["bwrap"], "ms", at_most=3),
        Row.ratio(f"{name} podman run", median["ours"], median["podman"], "ms", at_most=1),
    ]
