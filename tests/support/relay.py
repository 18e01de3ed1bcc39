"""A TCP relay on loopback that can fall silent, as a stopped process or a lost network does."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """While `flowing` is clear, it still accepts connections, and passes nothing on."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        host, port = target.split(":")
        self.target = (host, int(port))
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.flowing = threading.Event()
        self.flowing.set()
        self.opened, self.closed = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.flowing.set()
        self.shutdown()
        super().server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.opened.append(self.client_address)
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            threading.Thread(target=self._pass, args=(far, self.request), daemon=True).start()
            self._pass(self.request, far)
        self.server.closed.append(self.client_address)

    def _pass(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 16):
                self.server.flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
