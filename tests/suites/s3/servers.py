"""A real S3 server that wants TLS and a signature, and a front for it that often fails."""

import contextlib
import http.client
import http.server
import itertools
import os
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import httpx
from harness import scaled, wait_until

DOMAIN, BUCKET, PORT = "store.test", "cubicle", 19000
# A name for the tests' own address on the bridge of a cluster of several machines.
BRIDGE = "bridge.test"
ACCESS_KEY, SECRET_KEY = "cubicle-tests", "correct/horse+battery"


class Minio:
    """`folder` must be readable by the scheduler's account. It listens on every address."""

    def __init__(self, folder):
        self.folder = folder
        self.ca, self.secret = folder / "public.crt", folder / "secret"
        self.secret.write_text(f"\ufeff{SECRET_KEY}\r\n")
        names = [f"DNS:{DOMAIN}", f"DNS:*.{DOMAIN}", f"DNS:{BRIDGE}", "IP:127.0.0.1"]
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s3"
        )
        subprocess.run(
            [*request.split(), "-addext", f"subjectAltName={','.join(names)}"]
            + ["-keyout", folder / "private.key", "-out", self.ca],
            check=True,
            capture_output=True,
        )
        self.trust = ssl.create_default_context(cafile=self.ca)

    def __enter__(self):
        self.start()
        self.curl("-X", "PUT", f"https://127.0.0.1:{PORT}/{BUCKET}")
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        cached = Path(os.environ["CUBE_CACHE"], "tools/minio/bin/minio")
        self.process = subprocess.Popen(
            [shutil.which("minio") or cached, "server", "--quiet", "--address", f":{PORT}"]
            + ["--certs-dir", self.folder, self.folder / "data"],
            env={
                "HOME": str(self.folder),
                "MINIO_ROOT_USER": ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": SECRET_KEY,
                "MINIO_DOMAIN": DOMAIN,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
            },
        )
        wait_until(self._answers, "MinIO")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, "MinIO has ended"
        with contextlib.suppress(httpx.TransportError):
            url = f"https://127.0.0.1:{PORT}/minio/health/cluster"
            return httpx.get(url, verify=self.trust, trust_env=False).is_success
        return False

    def curl(self, *arguments):
        """A request that curl signs, and so owes nothing to the code under test."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
        signing += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-sS", "--fail-with-body", "--cacert", self.ca, *signing, *arguments]
        return subprocess.check_output(command, text=True, timeout=scaled(60))

    def count(self, prefix):
        listing = self.curl(f"https://127.0.0.1:{PORT}/{BUCKET}?list-type=2&prefix={prefix}")
        return listing.count("<Key>")

    def settings(self, **changes):
        """Variables for a cluster."""
        values = {
            "endpoint": f"https://127.0.0.1:{PORT}",
            "bucket": BUCKET,
            "access_key": ACCESS_KEY,
            "secret_key_file": self.secret,
            "ca_file": self.ca,
            "node_cache": 0,
            "keep_seconds": 0,
        } | changes
        return {f"CUBE_STORE_{k.upper()}": str(v) for k, v in values.items() if v is not None}


@contextlib.contextmanager
def unreliable_front(minio):
    """Yields its URL, and what it has done. Every URL fails twice before it is passed on."""
    faults, seen = [], {}

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            turn = next(seen.setdefault((self.command, self.path), itertools.count()))
            if turn == 0:
                faults.append("hang-up")
                self.close_connection = True
                return
            status, content = 503, b"<Error><Code>SlowDown</Code></Error>"
            if turn == 1:
                faults.append("busy")
            else:
                server = http.client.HTTPSConnection("127.0.0.1", PORT, context=minio.trust)
                with contextlib.closing(server):
                    server.request(self.command, self.path, body, dict(self.headers))
                    reply = server.getresponse()
                    status, content = reply.status, reply.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_PUT = do_HEAD = do_DELETE = serve  # noqa: N815

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{front.server_port}", faults
        front.shutdown()
