"""As much of S3 as a repository reads, on loopback. Any object can be refused or held back."""

import hashlib
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

LISTING = ""
"""Stands for the list of objects where a key is expected."""


class Bucket(ThreadingHTTPServer):
    """`s3://bucket/models` holds the files under `root`. Keys here are relative to that."""

    url = "s3://bucket/models"

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.errors = {}
        """By key: the HTTP status and S3's code."""
        self.held = {}
        """By key: an event that the answer waits for."""
        self.requests = Counter()
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def hold(self, key):
        self.held[key] = threading.Event()
        return self.held[key]

    def server_close(self):
        for event in self.held.values():
            event.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A client that has given up is no error."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        bucket = self.server
        key = unquote(urlsplit(self.path).path).removeprefix("/bucket").removeprefix("/models/")
        bucket.requests[key] += 1
        if key in bucket.held:
            bucket.held[key].wait(120)
        if key in bucket.errors:
            self._refuse(*bucket.errors[key])
        elif key == LISTING:
            self._send(200, self._listing())
        elif (bucket.root / key).is_file():
            self._send(200, (bucket.root / key).read_bytes())
        else:
            self._refuse(404, "NoSuchKey")

    def log_message(self, *_):
        pass

    def _listing(self):
        root = self.server.root
        objects = "".join(
            f"<Contents><Key>models/{path.relative_to(root)}</Key>"
            f"<ETag>{hashlib.sha256(path.read_bytes()).hexdigest()}</ETag>"
            f"<Size>{path.stat().st_size}</Size></Contents>"
            for path in sorted(root.rglob("*"))
            if path.is_file()
        )
        return f"<ListBucketResult>{objects}</ListBucketResult>".encode()

    def _refuse(self, status, code):
        self._send(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
