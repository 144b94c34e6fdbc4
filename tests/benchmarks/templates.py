"""Builds beside buildah, and the time to create a sandbox from a large template."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import Cluster
from harness.images import Image, Registry, busybox_layer, file, glibc_layer, tar
from harness.templates import Templates

from . import Row, benchmark

DOCKERFILE = """FROM {image}
ENV APP=/srv/app
RUN mkdir -p $APP && cp -r /lib/python/email $APP/dependencies
WORKDIR $APP
COPY src/ src/
RUN find src -type f | sort | xargs md5sum >sums
RUN echo {version} >version
"""


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def library_layer():
    """Python's own library, as an image's worth of real files."""
    library = Path(statistics.__file__).parent
    paths = (path for path in library.rglob("*.py") if "site-packages" not in path.parts)
    return tar(*(file(f"lib/python/{p.relative_to(library)}", p.read_bytes()) for p in paths))


def buildah(store, context):
    """With its quickest isolation, chroot, where each of our steps gets a whole sandbox."""
    storage = ["--root", store / "root", "--runroot", store / "run", "--storage-driver", "overlay"]
    build = "build --quiet --layers --isolation chroot --tls-verify=false --tag built".split()
    # Its store's mounts end with the namespace.
    command = ["unshare", "--mount", "buildah", *storage, *build, context]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@benchmark()
def build():
    first, again = ([], []), ([], [])
    with (
        Registry() as registry,
        Cluster("container", CUBE_BUILD_INSECURE_REGISTRIES=registry.host) as cluster,
        tempfile.TemporaryDirectory() as scratch,
    ):
        image = registry.push("app:1", Image(busybox_layer(), glibc_layer(), library_layer()))
        context = Path(scratch) / "context"
        admin = Templates(cluster, context)
        admin.write({f"src/module{i}.py": f"value = {i}\n" * 100 for i in range(200)})
        for attempt in range(3):
            # A new team has an empty cache.
            team, store = admin.of_new_team(), Path(scratch) / str(attempt)
            for version, (ours, peers) in enumerate([first, again, again]):
                team.write({"Dockerfile": DOCKERFILE.format(image=image, version=version)})
                ours.append(timed(team.build))
                peers.append(timed(buildah, store, context))
    return [
        Row.ratio("first build; peer: buildah", *map(statistics.median, first), "ms", at_most=1.5),
        Row.ratio(
            "last step changed; peer: buildah", *map(statistics.median, again), "ms", at_most=1
        ),
    ]


@benchmark()
def create_from_large_template():
    with (
        Cluster("container", CUBE_NODE_POOL="0") as cluster,
        tempfile.TemporaryDirectory() as scratch,
    ):
        large = Templates(cluster, Path(scratch))
        step = "RUN yes | head -c 1700M >/filler"
        large.build("--memory", 512, dockerfile=f"FROM template:base\n{step}")

        def create(name):
            began = time.perf_counter()
            reply = cluster.api("POST", "/v2/sandboxes", json={"templateID": name})
            elapsed = (time.perf_counter() - began) * 1000
            cluster.api("DELETE", f"/sandboxes/{reply.json()['sandboxID']}")
            time.sleep(0.1)
            return elapsed

        times = [(create(large.name), create("base")) for _ in range(30)]
    ours, base = map(statistics.median, zip(*times, strict=True))
    return [Row.ratio("create from 2 GiB, no pool; peer: base", ours, base, "ms", at_most=1.2)]
