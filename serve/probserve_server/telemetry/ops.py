"""The plain HTTP port: `/metrics`, `/livez` and `/readyz`, served from threads of its own."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from probserve_server.errors import SetupError


class OpsServer(socketserver.ThreadingTCPServer):
    """Listens from the moment that it is made, so that liveness never depends on loading."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, host: str, port: int) -> None:
        self.registry = CollectorRegistry()
        self.is_ready: Callable[[], bool] = lambda: False
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), port), _Handler)
        except OSError as error:
            raise SetupError(
                f"cannot listen on {host} port {port}: {error.strerror}; "
                "choose another with --ops-port or --host"
            ) from None
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, name="ops", daemon=True).start()

    def server_close(self) -> None:
        if hasattr(self, "port"):  # Otherwise it never listened.
            self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: OpsServer
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(HTTPStatus.OK, encode(self.server.registry), content_type)
        elif path == "/livez" or (path == "/readyz" and self.server.is_ready()):
            self._send(HTTPStatus.OK, b"ok\n")
        elif path == "/readyz":
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n")
        else:
            self._send(HTTPStatus.NOT_FOUND, b"try /metrics, /livez or /readyz\n")

    def log_message(self, format: str, *args: object) -> None:
        """Probes and scrapes are too frequent to log."""

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
