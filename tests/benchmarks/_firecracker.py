"""Firecracker as a peer, with our kernel, agent, base image and devices."""

import json
import socket
import subprocess

from harness import scaled, wait_until

from benchmarks._qemu import KERNEL_ARGUMENTS, built


def write_initrd(path, agent):
    """A "newc" archive, as nodelet/microvm/boot.c makes."""
    entries = [("dev", 0o40755, b""), ("mnt", 0o40755, b""), ("init", 0o100755, agent.read_bytes())]
    with open(path, "wb") as archive:
        for name, mode, data in [*entries, ("TRAILER!!!", 0, b"")]:
            fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
            header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
            for part in header, data:
                archive.write(part + bytes(-len(part) % 4))


def make_snapshot(folder, agent, tool):
    """Leaves in `folder` what tests/tools/restore_latency.c restores: a guest that has already been
    claimed and has run the command, so that its caches are as warm as a template's."""
    write_initrd(folder / "initrd", agent)
    mkfs = "mkfs.ext4 -q -b 4096 -O ^has_journal,^resize_inode,sparse_super2 disk 1G"
    subprocess.run(mkfs.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    image = built("guest/templates/build", "base") + "/0.erofs"
    config = {
        "boot-source": {
            "kernel_image_path": built("guest/kernel/build"),
            "initrd_path": "initrd",
            "boot_args": f"{KERNEL_ARGUMENTS} irqaffinity=0 -- --disk /dev/vda --layers /dev/pmem0",
        },
        "machine-config": {"vcpu_count": 2, "mem_size_mib": 512},
        "drives": [{"drive_id": "disk", "path_on_host": "disk", "is_root_device": False}],
        "pmem": [{"id": "image", "path_on_host": image, "read_only": True}],
        "vsock": {"guest_cid": 3, "uds_path": "channel.sock"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = "firecracker --api-sock api.sock --config-file config.json --level Error".split()
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=2) as process:

        def answers():
            assert process.poll() is None, "Firecracker ended"
            return subprocess.run([tool, "agent"], cwd=folder, capture_output=True).returncode == 0

        try:
            wait_until(answers, "the agent under Firecracker", interval=0.1)
            assert answers()
            call(folder, "PATCH /vm", state="Paused")
            call(folder, "PUT /snapshot/create", snapshot_path="state", mem_file_path="memory")
        finally:
            process.kill()


def call(folder, request, **fields):
    body = json.dumps(fields)
    with socket.socket(socket.AF_UNIX) as api:
        api.settimeout(scaled(60))
        api.connect(str(folder / "api.sock"))
        api.sendall(f"{request} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        reply = api.recv(4096)
    assert reply.startswith(b"HTTP/1.1 204"), reply
