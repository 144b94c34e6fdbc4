"""Container images made from the host's own programs, and a real registry to hold them."""

import functools
import gzip
import hashlib
import io
import itertools
import json
import re
import ssl
import subprocess
import tarfile
import tempfile
from pathlib import Path

import httpx

from .waiting import scaled, wait_until

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
BUSYBOX = Path("/bin/busybox")

_ports = itertools.count(15000)


def _entry(name, kind, mode, data=b"", target="", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname = kind, mode, len(data), target
    info.mtime = 1700000000
    info.pax_headers = {f"SCHILY.xattr.{key}": value for key, value in (xattrs or {}).items()}
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", mode=0o644, **fields):
    data = data.encode() if isinstance(data, str) else data
    return _entry(name, tarfile.REGTYPE, mode, data, **fields)


def folder(name, mode=0o755, **fields):
    return _entry(name, tarfile.DIRTYPE, mode, **fields)


def symlink(name, target):
    return _entry(name, tarfile.SYMTYPE, 0o777, target=target)


def hardlink(name, target):
    return _entry(name, tarfile.LNKTYPE, 0o644, target=target)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Image:
    """Layers, each a tar, and the settings of its config: Env, User and so on."""

    def __init__(self, *layers, architecture="amd64", **settings):
        self.blobs = {}
        self.platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        content = {"config": settings, "rootfs": rootfs, "history": [{} for _ in layers]}
        config = json.dumps(self.platform | content).encode()
        kind = "application/vnd.oci.image.layer.v1.tar+gzip"
        self.layers = [self._add(kind, gzip.compress(layer, 1, mtime=0)) for layer in layers]
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._add("application/vnd.oci.image.config.v1+json", config),
            "layers": self.layers,
        }
        self.descriptor = self._add(MANIFEST, json.dumps(manifest).encode())

    def _add(self, kind, data):
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def write(self, path):
        """Makes an OCI layout in which the image is called `latest`."""
        (path / "blobs/sha256").mkdir(parents=True)
        for name, data in self.blobs.items():
            (path / "blobs" / name.replace(":", "/")).write_bytes(data)
        name = {"annotations": {"org.opencontainers.image.ref.name": "latest"}}
        index = {"schemaVersion": 2, "manifests": [self.descriptor | name]}
        (path / "index.json").write_text(json.dumps(index))
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return path


@functools.cache
def busybox_layer():
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    return tar(
        folder("bin"),
        folder("etc"),
        folder("root", 0o700),
        folder("tmp", 0o1777),
        file("bin/busybox", BUSYBOX.read_bytes(), 0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:4321::/tmp:/bin/sh\n"),
        file("etc/group", "root:x:0:\napp:x:4321:\n"),
    )


@functools.cache
def glibc_layer():
    """The host's bash and C library, with a login profile that resets PATH as Debian's does."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))
    return tar(
        *(file(path[1:], Path(path).read_bytes(), 0o755) for path in ["/bin/bash", *libraries]),
        folder("etc/profile.d"),
        file("etc/profile", 'PATH=/bin\nfor i in /etc/profile.d/*.sh; do . "$i"; done\n'),
    )


def shell_less_layer():
    return tar(file("bin/cat", BUSYBOX.read_bytes(), 0o755), file("greeting", "no shell here\n"))


class Registry:
    """Debian's docker-registry on the loopback. A private one has TLS, from an authority that is
    in the file `ca`, and wants USER and PASSWORD."""

    USER, PASSWORD = "builder", "correct horse"
    _HASHED = "$2y$04$cubiclecubiclecubicleuG0Ma9c4RCPsBy7LDgdT1BAEC/jxfo4."

    def __init__(self, private=False):
        self._folder = tempfile.TemporaryDirectory(prefix="registry-")
        self.path = Path(self._folder.name)
        self.host = f"127.0.0.1:{next(_ports)}"
        self.ca = self.path / "certificate.pem"
        self._config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.path)}},
            "http": {"addr": self.host},
        }
        if private:
            self._make_private()
        self._http = httpx.Client(
            base_url=f"{'https' if private else 'http'}://{self.host}/v2/",
            auth=(self.USER, self.PASSWORD),
            verify=ssl.create_default_context(cafile=self.ca) if private else False,
            timeout=scaled(120),
            trust_env=False,
        )

    def _make_private(self):
        key, passwords = self.path / "key.pem", self.path / "passwords"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=r"
        subprocess.run(
            [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key]
            + ["-out", self.ca],
            check=True,
            capture_output=True,
        )
        passwords.write_text(f"{self.USER}:{self._HASHED}\n")
        self._config["http"]["tls"] = {"certificate": str(self.ca), "key": str(key)}
        self._config["auth"] = {"htpasswd": {"realm": "test", "path": str(passwords)}}

    def _answers(self):
        assert self._process.poll() is None, "docker-registry has ended"
        try:
            return self._http.get("").is_success
        except httpx.ConnectError:
            return False

    def __enter__(self):
        (self.path / "config.yml").write_text(json.dumps(self._config))
        self._process = subprocess.Popen(
            ["docker-registry", "serve", self.path / "config.yml"], stderr=subprocess.DEVNULL
        )
        wait_until(self._answers)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._http.close()
        self._folder.cleanup()

    def _put_manifest(self, repository, reference, kind, data):
        path = f"{repository}/manifests/{reference}"
        self._http.put(path, content=data, headers={"Content-Type": kind}).raise_for_status()

    def push(self, name, *images):
        """Stores an image, or an index of several, as REPOSITORY:TAG. Returns its full name."""
        repository, tag = name.split(":")
        for image in images:
            for blob, data in image.blobs.items():
                place = self._http.post(f"{repository}/blobs/uploads/").headers["Location"]
                self._http.put(f"{place}&digest={blob}", content=data).raise_for_status()
            manifest = image.descriptor["digest"]
            self._put_manifest(repository, manifest, MANIFEST, image.blobs[manifest])
        manifests = [image.descriptor | {"platform": image.platform} for image in images]
        index = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
        top = (INDEX, index) if len(images) > 1 else (MANIFEST, image.blobs[manifest])
        self._put_manifest(repository, tag, *top)
        return f"{self.host}/{name}"

    def blob_path(self, name):
        number = name.removeprefix("sha256:")
        return self.path / f"docker/registry/v2/blobs/sha256/{number[:2]}/{number}/data"
