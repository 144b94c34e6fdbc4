"""Archives of what a release stored, in tests/fixtures/SET/NAME.tar.zst.

An archive holds no program: the agents and kernels among its files are left out, and today's are
put in their places when it is unpacked. Its `facts` are what a test should find in it.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .host import ROOT
from .images import BUSYBOX

FOLDER = ROOT / "tests/fixtures"
SETS = sorted((p for p in FOLDER.iterdir() if p.name.isdigit()), key=lambda p: int(p.name))
# So that history of a fixture's age is kept.
SETTINGS = {f"CUBE_HISTORY_{kind}_DAYS": 3650 for kind in ("AUDIT", "EVENT", "USAGE")}
SETTINGS["CUBE_NODE_POOL"] = 0

_FACTS = "facts.json"
# Each stored format's version, as a file and the constant in it.
_VERSIONS = {
    "common/bundle/manifest.h": "BUNDLE_FORMAT",
    "common/template/builtin.h": "TEMPLATE_FORMAT",
    "cubectl/backup/bundle.c": "VERSION",
    "cubectl/context/context.c": "FORMAT",
    "hypervisor/disk/layer.h": "LAYER_VERSION",
    "hypervisor/machine/snapshot.h": "SNAPSHOT_VERSION",
    "nodelet/build/cache.c": "CACHE_FORMAT",
    "nodelet/embedded/box.c": "BOX_VERSION",
    "nodelet/machine/stored.c": "FORMAT_VERSION",
    "nodelet/microvm/record.c": "RECORD_VERSION",
    "nodelet/volume/image.c": "FORMAT_VERSION",
    "scheduler/secret/vault.c": "VERSION",
}


def format_versions():
    return {
        path: int(re.search(rf"\b{name} = (\d+)", (ROOT / path).read_text())[1])
        for path, name in _VERSIONS.items()
    }


def _programs():
    kernel = Path(os.environ["CUBE_CACHE"], "kernel/vmlinux")
    return {"agent": ROOT / "build/bin/cube-agent", "kernel": kernel}


def pack(folder, archive, names, **facts):
    """Stores those files and folders of `folder`."""
    assert not archive.exists(), f"{archive} is there already; a released one must stay as it is"
    files = [path for name in names for path in (folder / name).rglob("*") if path.is_file()]
    left_out = [str(path.relative_to(folder)) for path in files if path.name in _programs()]
    for path in files:
        with path.open("rb") as content:
            assert path.name in _programs() or content.read(4) != b"\x7fELF", path
    (folder / _FACTS).write_text(json.dumps(facts | {"left_out": left_out}, indent=1))
    excluded = [f"--exclude={name}" for name in left_out]
    tar = ["tar", "--sparse", "--numeric-owner", "-I", "zstd -19", *excluded]
    subprocess.run([*tar, "-cf", archive, _FACTS, *names], cwd=folder, check=True)


def unpack(archive, folder):
    """Returns its facts."""
    subprocess.run(["tar", "--numeric-owner", "-xpf", archive], cwd=folder, check=True)
    facts = json.loads((folder / _FACTS).read_text())
    for name in facts["left_out"]:
        shutil.copy(_programs()[Path(name).name], folder / name)
    return facts


@contextlib.contextmanager
def folder_with_store():
    """A folder, and settings that keep the shared store in it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o711)
        (folder / "store").mkdir()
        (folder / "store").chmod(0o777)
        yield folder, SETTINGS | {"CUBE_STORE_FOLDER": folder / "store"}


def with_host_shell(script):
    """The end of a `cubectl run` command, for an image that has no shell."""
    tools = BUSYBOX.resolve().parent
    return ["--quiet", "--mount", f"{tools}:/tools", "--", "/tools/busybox", "sh", "-ec", script]
