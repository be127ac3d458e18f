"""An HTTP proxy on loopback that delays, cuts, throttles and fails as a test tells it to.

It passes the Host header on, so the server behind it still checks each signature.
"""

import contextlib
import http.client
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    # The connection is closed after so many bytes of the body.
    cut_at: int | None = None


@dataclass
class Request:
    number: int
    method: str
    path: str
    headers: dict[str, str]  # with names in lower case
    port: int  # of the server behind the proxy
    client_port: int
    reply: Reply | None = None

    @property
    def kind(self) -> str:
        return "LIST" if "list-type=" in self.path else self.method

    def forward(self) -> Reply:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.closing(connection):
            connection.request(self.method, self.path, headers=self.headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(reply.status, reply.read(), headers)


# Without a reply, the connection is closed.
Rule = Callable[[Request], Reply | None]


def s3_error(status: int, code: str, more: str = "") -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code>{more}</Error>".encode())


def delayed(seconds: float) -> Rule:
    def rule(request: Request) -> Reply:
        time.sleep(seconds)
        return request.forward()

    return rule


def unreliable(request: Request) -> Reply | None:
    """Of nineteen requests, five go wrong in different ways and one is late."""
    match request.number % 19:
        case 1:
            return s3_error(503, "SlowDown")
        case 3:
            return s3_error(500, "InternalError")
        case 5:
            return None
        case 6:
            return delayed(0.03)(request)
        case 7 | 9:
            reply = request.forward()
            reply.cut_at = len(reply.body) // 2
            return reply
    return request.forward()


def make_certificate(folder: Path, host: str = "IP:127.0.0.1") -> tuple[Path, Path]:
    """A certificate that is its own issuer, and its key."""
    folder.mkdir(exist_ok=True)
    files = folder / "certificate.pem", folder / "key.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", f"subjectAltName={host}", "-out", str(files[0]), "-keyout", str(files[1])]
    subprocess.run(["openssl", "req", *options.split(), *names], check=True, capture_output=True)
    return files


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = self.server.note(self.command, self.path, headers, self.client_address[1])
        reply = request.reply = self.server.rule(request)
        self.close_connection = reply is None or reply.cut_at is not None
        if reply is None:
            return
        self.send_response_only(reply.status)
        for name, value in {"content-length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut_at])

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    """Serves inside a `with` block. With a certificate and its key, it speaks TLS."""

    request_queue_size = 1024

    def __init__(self, port: int = 0, tls: tuple[Path, Path] | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rule: Rule = Request.forward
        self.requests: list[Request] = []
        # Set as the proxy ends, for a rule that holds a request back until then.
        self.ending = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self._port, self._lock = port, threading.Lock()
        self._connections: list[socket.socket] = []
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def server_bind(self) -> None:
        """HTTPServer's own would look up this host's name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on purpose. Any other error is a rule's, and is printed."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def note(self, method: str, path: str, headers: dict[str, str], client_port: int) -> Request:
        with self._lock:
            request = Request(len(self.requests), method, path, headers, self._port, client_port)
            self.requests.append(request)
        return request

    def take(self) -> list[Request]:
        """The requests since the last call."""
        with self._lock:
            requests, self.requests = self.requests, []
        return requests

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.ending.set()
        self.shutdown()
        self.server_close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
