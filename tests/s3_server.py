"""SeaweedFS, a real S3 server, on loopback behind a proxy that can be made to fail."""

import http.client
import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

from commands import ROOT, free_port, wait_until

from distrec import storage

WEED = shutil.which("weed", path=f"{ROOT}/.venv/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
KEYS = {"AWS_ACCESS_KEY_ID": "made-up-key-id", "AWS_SECRET_ACCESS_KEY": "made-up-secret-key"}
ERRORS = {403: "AccessDenied", 503: "ServiceUnavailable"}


class Proxy(ThreadingHTTPServer):
    def fault(self, method, path):
        """Tests replace this. It gives a status to answer with, or `drop` to close the connection."""

    def handle_error(self, request, client_address):
        """Killed clients leave broken connections."""

    def new_bucket(self):
        storage.filesystem("s3://").mkdir(name := uuid.uuid4().hex)
        return f"s3://{name}"

    @contextmanager
    def role_for_one_prefix(self):
        """Gives a folder in a new bucket, and a list of the requests that were refused for leaving it."""
        folder, refused = f"{self.new_bucket()}/team/clicks", []

        def fault(method, path):
            url = urlsplit(path)
            bucket, _, key = unquote(url.path).lstrip("/").partition("/")
            listed = parse_qs(url.query).get("prefix", [""])[0] if method == "GET" else ""
            if f"s3://{bucket}/{key or listed}".startswith(f"{folder}/"):
                return None
            refused.append(f"{method} {path}")
            return 403

        with mock.patch.object(self, "fault", fault):
            yield folder, refused


class Forward(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault == "drop":
            self.close_connection = True
            return
        if fault:
            content = (
                f"<Error><Code>{ERRORS[fault]}</Code><Message>{ERRORS[fault]}</Message></Error>".encode()
            )
            status, headers = fault, [("Content-Length", len(content))]
        else:
            behind = http.client.HTTPConnection("127.0.0.1", self.server.behind)
            behind.request(
                self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
            )
            answer = behind.getresponse()
            status, content = answer.status, answer.read()
            headers = [it for it in answer.getheaders() if it[0] != "Transfer-Encoding"]
            headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(content))]
            behind.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder, monkeypatch):
    names = ("master", "volume", "filer", "s3")
    ports = {f"{name}.port{kind}": free_port() for name in names for kind in ("", ".grpc")}
    command = [WEED, "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", "-master.telemetry=false"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=500",
        "-s3.port.iceberg=0",
        *(f"-{name}={it}" for name, it in ports.items()),
    ]
    with (
        subprocess.Popen(
            command, cwd=folder, env=os.environ | KEYS, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as weed,
        Proxy(("127.0.0.1", 0), Forward) as proxy,
    ):
        proxy.behind = ports["s3.port"]
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        proxy.settings = KEYS | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        for name, value in proxy.settings.items():
            monkeypatch.setenv(name, value)

        def listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.behind)):
                return True

        try:
            wait_until(listening)
            yield proxy
        finally:
            proxy.shutdown()
            weed.kill()
